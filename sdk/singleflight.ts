import { flag } from '../src/core/fields.ts';
import { DEFAULT_WAIT_MS } from '../src/core/limits.ts';
import { aboutKey, hasCode } from '../src/core/lock-error.ts';
import { type Field, optional, record } from '../src/core/schema.ts';
import { waitRanOut } from '../src/leasing/exchange.ts';
import { isDone } from '../src/leasing/grantor.ts';
import { briefly, type Cancel, onAbort } from '../src/leasing/runtime.ts';
import type { Activity } from './activity.ts';
import type { Hold } from './hold.ts';
import type { Lease } from './lease.ts';
import { type AcquireOptions, acquireFields, callback, tell, termsOf } from './options.ts';
import type { Platform } from './platform/platform.ts';
import { type Found, packResult, unpackResult } from './shared-result.ts';
import type { Taker } from './taker.ts';

type Lookup<T> = () => T | null | undefined | PromiseLike<T | null | undefined>;
type Work<T> = (lease: Lease) => T | PromiseLike<T>;

export interface SingleflightOptions<T> extends AcquireOptions {
  /** Reads the cache that `work` fills. `null` and `undefined` are misses. */
  cached?: Lookup<T>;
  /** Gives something to return in place of `timeout`, `queue_full` or `unavailable`. */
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
  waiting(position?: number): void;
  /** Its own work has begun, which neither its `waitMs` nor its `signal` covers. */
  working(): void;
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
  landed?: Promise<unknown>;
}

async function lookUp<T>(lookup: Lookup<T> | undefined): Promise<Found<T> | undefined> {
  const result = await lookup?.();
  return result === null || result === undefined ? undefined : { result };
}

/** A client's single flights. */
export class Flights {
  readonly #taker: Taker;
  readonly #activity: Activity;
  readonly #platform: Platform;
  readonly #byKey = new Map<string, Flight<unknown>>();

  constructor(taker: Taker, activity: Activity, platform: Platform) {
    this.#taker = taker;
    this.#activity = activity;
    this.#platform = platform;
  }

  async run<T>(key: string, work: Work<T>, given: SingleflightOptions<T>): Promise<T> {
    const options = { graceMs: DEFAULT_GRACE_MS, waitMs: DEFAULT_WAIT_MS, ...given };
    // Bad input is refused even when the cache would have answered.
    this.#taker.wireKey(key);
    termsOf(options);
    options.signal?.throwIfAborted();

    const outcome =
      (await lookUp(options.cached)) ??
      (await this.#activity.wait(options.signal, (signal) => this.#board(key, work, { ...options, signal })));
    if ('result' in outcome) return outcome.result;
    if ('threw' in outcome) throw outcome.threw;
    const isCovered = hasCode(outcome.refused, 'timeout', 'queue_full', 'unavailable');
    const stale = isCovered ? await lookUp(options.stale) : undefined;
    if (stale) return stale.result;
    throw outcome.refused;
  }

  /** Joins the key's flight, or starts one. */
  #board<T>(
    key: string,
    work: Work<T>,
    options: SingleflightOptions<T> & { waitMs: number },
  ): Promise<Outcome<T>> {
    const { clock, sharesIo } = this.#platform;
    const deadlineMs = clock.nowMs() + options.waitMs;
    // A caller must not be served by work that ran under a narrower lock than it asked for.
    const name = `${options.minScope ?? 'none'} ${key}`;
    const joined = this.#byKey.get(name) as Flight<T> | undefined;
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
        caller.working();
        flight.callers.delete(caller);
        if (flight.callers.size > 0 || flight.isWorking) return resolve(outcome);
        this.#forget(flight);
        flight.abandon.abort();
        resolve(briefly(this.#platform, flight.landed ?? Promise.resolve()).then(() => outcome));
      };
      const caller: Caller<T> = {
        waiting(position) {
          if (position !== undefined) tell(options.onQueued, position);
          cancelDeadline ??= clock.after(deadlineMs - clock.nowMs(), () => {
            leave({ refused: aboutKey(key, waitRanOut(options.waitMs)) });
          });
        },
        working() {
          cancelDeadline?.();
          unlisten?.();
        },
        finish: (outcome) => {
          caller.working();
          // The flight followed its first caller's patience with an outage, and this one has more.
          const outlasts = joined && options.waitMs === Infinity && 'refused' in outcome;
          resolve(
            outlasts && hasCode(outcome.refused, 'unavailable') ? this.#board(key, work, options) : outcome,
          );
        },
      };

      flight.callers.add(caller);
      if (flight.isWaiting) caller.waiting(flight.position);
      unlisten = onAbort(options.signal, (reason) => leave({ threw: reason }));
      if (joined) return;
      if (sharesIo) this.#byKey.set(name, flight as Flight<unknown>);
      flight.landed = this.#activity.track(async () => {
        const outcome = await this.#fly(key, work, options, flight, caller).catch((threw) => ({ threw }));
        this.#forget(flight);
        for (const each of flight.callers) each.finish(outcome);
      });
    });
  }

  async #fly<T>(
    key: string,
    work: Work<T>,
    options: SingleflightOptions<T>,
    flight: Flight<T>,
    first: Caller<T>,
  ): Promise<Outcome<T>> {
    const onQueued = (position?: number) => {
      Object.assign(flight, { isWaiting: true, position });
      for (const caller of flight.callers) caller.waiting(position);
    };
    const asking = { ...options, signal: flight.abandon.signal };

    // After `done` with no result, it asks for me, which cannot end in `done` again.
    for (let mode: 'any' | 'me' = 'any'; ; mode = 'me') {
      // The callers keep the deadlines. The flight keeps its place for as long as any of them is left.
      const taken = await this.#taker
        .one(key, mode, asking, { deadlineMs: Infinity, onQueued })
        .catch((refused) => ({ refused }));
      if ('refused' in taken) return taken;
      if (!isDone(taken)) {
        flight.isWorking = true;
        onQueued();
        first.working();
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
    hold: Hold,
  ): Promise<Found<T>> {
    this.#activity.markWorking(hold);
    const lease = hold.asLease();
    // Work that has lost its lease may be hung, so later callers ask for themselves.
    onAbort(lease.signal, () => this.#forget(flight));
    let found: Found<T> | undefined;
    try {
      found = (await lookUp(options.cached)) ?? { result: await work(lease) };
      return found;
    } finally {
      // A caller that comes after this must not be given a result from before it asked.
      this.#forget(flight);
      await hold.end(
        found ? { done: true, value: options.share === false ? undefined : packResult(found.result) } : {},
      );
    }
  }

  #forget(flight: { name: string }): void {
    if (this.#byKey.get(flight.name) === flight) this.#byKey.delete(flight.name);
  }
}
