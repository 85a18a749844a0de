import { isDone } from '../../src/leasing/locker.ts';
import { waitRanOut } from '../../src/leasing/retry.ts';
import { type Cancel, onAbort, waitBriefly } from '../../src/leasing/runtime.ts';
import { isSendable } from '../../src/protocol/fields.ts';
import { DEFAULT_WAIT_MS } from '../../src/protocol/limits.ts';
import { aboutKey, hasCode } from '../../src/protocol/lock-error.ts';
import type { Json, ReleaseOptions } from '../../src/protocol/messages.ts';
import { callback, type Field, field, isRecord, optional, record } from '../../src/protocol/schema.ts';
import { acquireKey, requestFor } from './acquire.ts';
import type { ClientContext } from './context.ts';
import type { Lease } from './lease.ts';
import type { LeaseHandle } from './lease-handle.ts';
import { type AcquireOptions, acquireFields, tell } from './options.ts';
import { type Codec, type Found, pack, unpack } from './shared-result.ts';

type Lookup<T> = () => T | null | undefined | PromiseLike<T | null | undefined>;
type Work<T> = (lease: Lease) => T | PromiseLike<T>;

export interface SingleflightOptions<T, Encoded = Json> extends AcquireOptions {
  /** Reads the cache that `work` fills. `null` and `undefined` are misses. */
  cached?: Lookup<T>;
  /** Returns something to use in place of `timeout`, `queue_full` or `unavailable`. */
  stale?: Lookup<T>;
  /**
   * Whether the result travels to waiters in other processes. By default it does if JSON keeps it unchanged.
   * Any other result, such as one with a `Date`, needs `encode` and `decode`.
   */
  share?: boolean | Codec<T, Encoded>;
}

type Options<T> = SingleflightOptions<T, unknown>;

const DEFAULT_GRACE_MS = 2000;

export const singleflightOptions: Field<Options<never>> = record({
  ...acquireFields,
  cached: optional(callback<Lookup<never>>()),
  stale: optional(callback<Lookup<never>>()),
  share: optional(
    field<boolean | Codec<never, unknown>>('true, false or the functions { encode, decode }', (input) =>
      isRecord(input)
        ? typeof input.encode === 'function' && typeof input.decode === 'function'
        : typeof input === 'boolean',
    ),
  ),
});

/** `refused` is a failure to get the lock, which `stale` may cover. `threw` is the user's own error, which it may not. */
type Outcome<T> = Found<T> | { refused: unknown } | { threw: unknown };

interface Caller<T> {
  options: Options<T>;
  /** The flight is known to be waiting, on the key or on work, so the caller's own `waitMs` applies. */
  waiting(): void;
  queued(position: number): void;
  /** Turns off the caller's `waitMs` and `signal`, which cover neither its own work nor a finished call. */
  stopWaiting(): void;
  /** Runs this caller's `work`. */
  work(handle: LeaseHandle): Promise<Found<T>>;
  finish(outcome: Outcome<T>): void;
}

/** One place in a key's queue, and the callers in this process who share it. */
interface Flight<T> {
  name: string;
  callers: Set<Caller<T>>;
  /** The caller whose work and options are used. It is the first, unless that one aborts before its turn. */
  leader: Caller<T>;
  abandon: AbortController;
  isWaiting?: boolean;
  /** The signal of the lease, once the work is running. */
  working?: AbortSignal;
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

  async run<T>(key: string, work: Work<T>, given: Options<T>): Promise<T> {
    const { host, lifetime } = this.#client;
    const options = { graceMs: DEFAULT_GRACE_MS, waitMs: DEFAULT_WAIT_MS, ...given };
    // Bad input is refused even when the cache would have answered.
    requestFor(this.#client, key, 'any', options);
    options.signal?.throwIfAborted();

    let outcome: Outcome<T> | undefined = await lookUp(options.cached);
    const deadlineMs = host.clock.nowMs() + options.waitMs;
    while (!outcome) {
      outcome = await lifetime.wait(options.signal, (ended) =>
        this.#join(key, work, options, deadlineMs, ended),
      );
    }
    if ('result' in outcome) return outcome.result;
    if ('threw' in outcome) throw outcome.threw;
    const isCovered = hasCode(outcome.refused, 'timeout', 'queue_full', 'unavailable');
    const stale = isCovered ? await lookUp(options.stale) : undefined;
    if (stale) return stale.result;
    throw outcome.refused;
  }

  /** Joins the key's flight, or starts one. It returns nothing if the flight failed for its leader's own reasons. */
  #join<T>(
    key: string,
    work: Work<T>,
    options: Options<T> & { waitMs: number },
    deadlineMs: number,
    ended: AbortSignal,
  ): Promise<Outcome<T> | undefined> {
    const { host, lifetime, chain } = this.#client;
    // A caller must not be served by work that ran under a narrower lock than it asked for.
    const name = `${options.minScope ?? 'none'} ${key}`;
    // A nested call flies alone, since the key's flight may be waiting for the very lease that it runs under.
    const isNested = chain?.holderOf(key);
    const joined = isNested ? undefined : (this.#flights.get(name) as Flight<T> | undefined);

    return new Promise((resolve) => {
      const listeners: Cancel[] = [];
      let cancelDeadline: Cancel | undefined;
      let start: (handle: LeaseHandle) => void;
      // This is chained here so that the work runs in its own caller's async context, whoever started the flight.
      const worked = new Promise<LeaseHandle>((granted) => {
        start = granted;
      }).then((handle) => this.#work(work, options, flight, handle));

      const leave = (outcome: Outcome<T>) => {
        caller.stopWaiting();
        flight.callers.delete(caller);
        if (flight.callers.size > 0 || flight.working) return resolve(outcome);
        this.#forget(flight);
        flight.abandon.abort();
        resolve(waitBriefly(host, flight.finished ?? Promise.resolve()).then(() => outcome));
      };
      const caller: Caller<T> = {
        options,
        queued: (position) => tell(options.onQueued, position),
        waiting() {
          cancelDeadline ??= host.clock.after(deadlineMs - host.clock.nowMs(), () => {
            leave({ refused: lifetime.explain([key], aboutKey(key, waitRanOut(options.waitMs))) });
          });
        },
        stopWaiting() {
          cancelDeadline?.();
          for (const unlisten of listeners) unlisten();
        },
        work(handle) {
          start(handle);
          return worked;
        },
        finish(outcome) {
          caller.stopWaiting();
          const { share, signal } = flight.leader.options;
          if (caller === flight.leader) resolve(outcome);
          else if ('result' in outcome)
            resolve(unpack(outcome.packed, share).then((copy) => copy ?? outcome));
          // Work may turn an abort into any error, so every error that follows one is taken for its effect.
          else if ('threw' in outcome) resolve(signal?.aborted ? undefined : outcome);
          // The flight gave up on an outage, as its leader wished. This caller may wait outages out.
          else
            resolve(
              options.waitMs === Infinity && hasCode(outcome.refused, 'unavailable') ? undefined : outcome,
            );
        },
      };
      const flight: Flight<T> = joined ?? {
        name,
        callers: new Set(),
        leader: caller,
        abandon: new AbortController(),
      };

      flight.callers.add(caller);
      if (flight.isWaiting) caller.waiting();
      if (flight.position !== undefined) caller.queued(flight.position);
      listeners.push(
        onAbort(options.signal, (threw) => leave({ threw })),
        // While a closing client lets the work drain, those who wait for its result go on waiting.
        onAbort(ended, (threw) => listeners.push(onAbort(flight.working ?? ended, () => leave({ threw })))),
      );
      if (joined) return;
      if (!isNested) this.#flights.set(name, flight as Flight<unknown>);
      flight.finished = lifetime.track(async () => {
        const outcome = await this.#lead(key, flight).catch((threw) => ({ threw }));
        this.#forget(flight);
        for (const each of flight.callers) each.finish(outcome);
      });
    });
  }

  /** Takes the key on behalf of all the callers, and runs the leader's work or waits for another client's. */
  async #lead<T>(key: string, flight: Flight<T>): Promise<Outcome<T>> {
    const onWaiting = () => {
      Object.assign(flight, { isWaiting: true, position: undefined });
      for (const caller of flight.callers) caller.waiting();
    };
    const onQueued = (position: number) => {
      flight.position = position;
      for (const caller of flight.callers) caller.queued(position);
    };
    const asking = { ...flight.leader.options, signal: flight.abandon.signal };

    // After `done` with no result, it asks for me, which cannot end in `done` again.
    for (let mode: 'any' | 'me' = 'any'; ; mode = 'me') {
      // The callers keep the deadlines. The flight keeps its place for as long as any of them is left.
      const taken = await acquireKey(this.#client, key, mode, asking, {
        deadlineMs: Infinity,
        onWaiting,
        onQueued,
      }).catch((refused) => ({ refused }));
      if ('refused' in taken) return taken;
      if (flight.leader.options.signal?.aborted) flight.leader = [...flight.callers][0] ?? flight.leader;
      if (!isDone(taken)) {
        taken.isWorking = true;
        flight.working = taken.signal;
        onWaiting();
        flight.leader.stopWaiting();
        return flight.leader.work(taken);
      }
      const { cached, share } = flight.leader.options;
      const hit = await lookUp(cached);
      const found = await (hit ? pack(hit, share) : unpack(JSON.stringify(taken.value), share));
      if (found) return found;
    }
  }

  async #work<T>(
    work: Work<T>,
    { cached, share }: Options<T>,
    flight: Flight<T>,
    handle: LeaseHandle,
  ): Promise<Found<T>> {
    // Work that has lost its lease may be hung, so later callers ask for themselves.
    onAbort(handle.signal, () => this.#forget(flight));
    let ending: ReleaseOptions = {};
    try {
      let found = (await lookUp(cached)) ?? { result: await handle.run(work, handle.asLease()) };
      // A caller that comes after this must not be given a result from before it asked.
      this.#forget(flight);
      if (share !== false || flight.callers.size > 1) found = await pack(found, share);
      const value = share !== false && found.packed && JSON.parse(found.packed);
      ending = { done: true, value: value && isSendable(value) ? value : undefined };
      return found;
    } finally {
      this.#forget(flight);
      await handle.release(ending);
    }
  }

  #forget(flight: { name: string }): void {
    if (this.#flights.get(flight.name) === flight) this.#flights.delete(flight.name);
  }
}
