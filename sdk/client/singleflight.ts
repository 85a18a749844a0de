import { isDone } from '../../src/leasing/locker.ts';
import { waitRanOut } from '../../src/leasing/retry.ts';
import { type Cancel, onAbort, waitBriefly } from '../../src/leasing/runtime.ts';
import { flag } from '../../src/protocol/fields.ts';
import { DEFAULT_WAIT_MS } from '../../src/protocol/limits.ts';
import { aboutKey, hasCode } from '../../src/protocol/lock-error.ts';
import { callback, type Field, optional, record } from '../../src/protocol/schema.ts';
import { acquireKey, requestFor } from './acquire.ts';
import type { ClientContext } from './context.ts';
import type { Lease } from './lease.ts';
import type { LeaseHandle } from './lease-handle.ts';
import { type AcquireOptions, acquireFields, tell } from './options.ts';
import { type Found, packResult, unpackResult } from './shared-result.ts';

type Lookup<T> = () => T | null | undefined | PromiseLike<T | null | undefined>;
type Work<T> = (lease: Lease) => T | PromiseLike<T>;

export interface SingleflightOptions<T> extends AcquireOptions {
  /** Reads the cache that `work` fills. `null` and `undefined` are misses. */
  cached?: Lookup<T>;
  /** Returns something to use in place of `timeout`, `queue_full` or `unavailable`. */
  stale?: Lookup<T>;
  /** Whether the result travels to waiters in other processes. Default true. */
  share?: boolean;
}

const DEFAULT_GRACE_MS = 2000;

export const singleflightOptions: Field<SingleflightOptions<never>> = record({
  ...acquireFields,
  cached: optional(callback<Lookup<never>>()),
  stale: optional(callback<Lookup<never>>()),
  share: optional(flag),
});

/** `refused` is a failure to get the lock, which `stale` may cover. `threw` is the user's own error, which it may not. */
type Outcome<T> = Found<T> | { refused: unknown } | { threw: unknown };

interface Caller<T> {
  /** The flight is known to be waiting, on the key or on work, so the caller's own `waitMs` applies. */
  waiting(): void;
  queued(position: number): void;
  /** Turns off the caller's `waitMs` and `signal`, which cover neither its own work nor a finished call. */
  stopWaiting(): void;
  finish(outcome: Outcome<T>): void;
}

/** One place in a key's queue, and the callers in this process who share it. */
interface Flight<T> {
  name: string;
  callers: Set<Caller<T>>;
  abandon: AbortController;
  isWaiting: boolean;
  isWorking: boolean;
  position?: number;
  finished?: Promise<unknown>;
}

async function lookUp<T>(lookup: Lookup<T> | undefined): Promise<Found<T> | undefined> {
  const result = await lookup?.();
  return result === null || result === undefined ? undefined : { result };
}

/** Merges one client's calls for a key into one flight, and shares its result with other clients too. */
export class Singleflight {
  readonly #client: ClientContext;
  readonly #flights: Map<string, Flight<unknown>>;

  constructor(client: ClientContext) {
    this.#client = client;
    this.#flights = client.host.shared.map();
  }

  async run<T>(key: string, work: Work<T>, given: SingleflightOptions<T>): Promise<T> {
    const options = { graceMs: DEFAULT_GRACE_MS, waitMs: DEFAULT_WAIT_MS, ...given };
    // Bad input is refused even when the cache would have answered.
    requestFor(this.#client, key, 'any', options);
    options.signal?.throwIfAborted();

    const outcome =
      (await lookUp(options.cached)) ??
      (await this.#client.lifetime.wait(options.signal, (signal) =>
        this.#join(key, work, { ...options, signal }),
      ));
    if ('result' in outcome) return outcome.result;
    if ('threw' in outcome) throw outcome.threw;
    const isCovered = hasCode(outcome.refused, 'timeout', 'queue_full', 'unavailable');
    const stale = isCovered ? await lookUp(options.stale) : undefined;
    if (stale) return stale.result;
    throw outcome.refused;
  }

  /** Joins the key's flight, or starts one. */
  #join<T>(
    key: string,
    work: Work<T>,
    options: SingleflightOptions<T> & { waitMs: number },
  ): Promise<Outcome<T>> {
    const { clock } = this.#client.host;
    const deadlineMs = clock.nowMs() + options.waitMs;
    // A caller must not be served by work that ran under a narrower lock than it asked for.
    const name = `${options.minScope ?? 'none'} ${key}`;
    const joined = this.#flights.get(name) as Flight<T> | undefined;
    const flight = joined ?? {
      name,
      callers: new Set(),
      abandon: new AbortController(),
      isWaiting: false,
      isWorking: false,
    };

    return new Promise((resolve) => {
      let cancelDeadline: Cancel | undefined;
      let unlisten: Cancel | undefined;
      const leave = (outcome: Outcome<T>) => {
        caller.stopWaiting();
        flight.callers.delete(caller);
        if (flight.callers.size > 0 || flight.isWorking) return resolve(outcome);
        this.#forget(flight);
        flight.abandon.abort();
        resolve(waitBriefly(this.#client.host, flight.finished ?? Promise.resolve()).then(() => outcome));
      };
      const caller: Caller<T> = {
        queued: (position) => tell(options.onQueued, position),
        waiting() {
          cancelDeadline ??= clock.after(deadlineMs - clock.nowMs(), () => {
            leave({ refused: aboutKey(key, waitRanOut(options.waitMs)) });
          });
        },
        stopWaiting() {
          cancelDeadline?.();
          unlisten?.();
        },
        finish: (outcome) => {
          caller.stopWaiting();
          // The flight gave up on an outage, as its first caller wished. This caller waits outages out.
          const outlasts = joined && options.waitMs === Infinity && 'refused' in outcome;
          resolve(
            outlasts && hasCode(outcome.refused, 'unavailable') ? this.#join(key, work, options) : outcome,
          );
        },
      };

      flight.callers.add(caller);
      if (flight.isWaiting) caller.waiting();
      if (flight.position !== undefined) caller.queued(flight.position);
      unlisten = onAbort(options.signal, (reason) => leave({ threw: reason }));
      if (joined) return;
      this.#flights.set(name, flight as Flight<unknown>);
      flight.finished = this.#client.lifetime.track(async () => {
        const outcome = await this.#lead(key, work, options, flight, caller).catch((threw) => ({ threw }));
        this.#forget(flight);
        for (const each of flight.callers) each.finish(outcome);
      });
    });
  }

  /** Takes the key on behalf of all the callers, and runs the first one's work or waits for another client's. */
  async #lead<T>(
    key: string,
    work: Work<T>,
    options: SingleflightOptions<T>,
    flight: Flight<T>,
    first: Caller<T>,
  ): Promise<Outcome<T>> {
    const onWaiting = () => {
      Object.assign(flight, { isWaiting: true, position: undefined });
      for (const caller of flight.callers) caller.waiting();
    };
    const onQueued = (position: number) => {
      flight.position = position;
      for (const caller of flight.callers) caller.queued(position);
    };
    const asking = { ...options, signal: flight.abandon.signal };

    // After `done` with no result, it asks for me, which cannot end in `done` again.
    for (let mode: 'any' | 'me' = 'any'; ; mode = 'me') {
      // The callers keep the deadlines. The flight keeps its place for as long as any of them is left.
      const taken = await acquireKey(this.#client, key, mode, asking, {
        deadlineMs: Infinity,
        onWaiting,
        onQueued,
      }).catch((refused) => ({ refused }));
      if ('refused' in taken) return taken;
      if (!isDone(taken)) {
        flight.isWorking = true;
        onWaiting();
        first.stopWaiting();
        return this.#work(work, options, flight, taken);
      }
      const found = (await lookUp(options.cached)) ?? unpackResult<T>(taken.value);
      if (found) return found;
    }
  }

  async #work<T>(
    work: Work<T>,
    options: SingleflightOptions<T>,
    flight: Flight<T>,
    handle: LeaseHandle,
  ): Promise<Found<T>> {
    handle.isWorking = true;
    const lease = handle.asLease();
    // Work that has lost its lease may be hung, so later callers ask for themselves.
    onAbort(lease.signal, () => this.#forget(flight));
    let found: Found<T> | undefined;
    try {
      found = (await lookUp(options.cached)) ?? { result: await work(lease) };
      return found;
    } finally {
      // A caller that comes after this must not be given a result from before it asked.
      this.#forget(flight);
      await handle.release(
        found ? { done: true, value: options.share === false ? undefined : packResult(found.result) } : {},
      );
    }
  }

  #forget(flight: { name: string }): void {
    if (this.#flights.get(flight.name) === flight) this.#flights.delete(flight.name);
  }
}
