/** A flight is one place in a key's queue. It ends in a result, from its own work or from another client's. */

import { waitRanOut } from '../../src/leasing/errors.ts';
import { type Done, isDone, type WaitOptions } from '../../src/leasing/locker.ts';
import { Abort, type Cancel, onAbort, type Signal } from '../../src/leasing/signal.ts';
import { aboutKey } from '../../src/protocol/lock-error.ts';
import type { Json, ReleaseOptions } from '../../src/protocol/messages.ts';
import { acquireKey, explainTimeout } from './acquire.ts';
import type { ClientContext } from './context.ts';
import type { Lease } from './lease.ts';
import type { LeaseHandle } from './lease-handle.ts';
import type { AcquireOptions } from './options.ts';
import { type Codec, type Found, pack, reportUnshared, toWire, unpack } from './shared-result.ts';

export type Lookup<T> = () => T | null | undefined | PromiseLike<T | null | undefined>;

export interface SingleflightOptions<T, Encoded = Json> extends AcquireOptions {
  /** Reads the cache that `work` fills. `null` and `undefined` are misses. */
  cached?: Lookup<T>;
  /** Returns something to use in place of `timeout`, `queue_full` or `unavailable`. */
  stale?: Lookup<T>;
  /**
   * Whether the result travels to waiters in other processes. By default it does if an equal copy can be made.
   * Any other result, such as an instance of a class, needs `encode` and `decode`.
   */
  share?: boolean | Codec<T, Encoded>;
}

/** One call of `singleflight`. */
export interface Call<T> {
  key: string;
  work(lease: Lease): T | PromiseLike<T>;
  options: SingleflightOptions<T, unknown> & { waitMs: number };
  deadlineMs: number;
}

/** `refused` is a failure to get the lock, which `stale` may cover. The user's own errors are thrown instead. */
export type Outcome<T> = Found<T> | { refused: unknown };

export async function lookUp<T>(lookup: Lookup<T> | undefined): Promise<Found<T> | undefined> {
  const result = await lookup?.();
  return result === null || result === undefined ? undefined : { result };
}

/** What `onWaiting` last said of a flight. */
export interface Waiting {
  /** Whether it waits for a reply, and has not found the key busy. */
  mayBeFree?: boolean;
  note?: string;
}

/** Starts a call's own deadline. That applies only once its flight is known to wait, so it always gets one try. */
export function onDeadline<T>(
  client: ClientContext,
  { key, options, deadlineMs }: Call<T>,
  flight: Waiting,
  refuse: (error: unknown) => void,
): Cancel {
  const { clock } = client.host;
  return clock.after(deadlineMs - clock.nowMs(), () =>
    refuse(
      explainTimeout(client, [key], aboutKey(key, waitRanOut(options.waitMs, flight.mayBeFree, flight.note))),
    ),
  );
}

/** A flight with one caller. */
export function runUnshared<T>(client: ClientContext, call: Call<T>): Promise<Outcome<T>> {
  const stop = new Abort();
  const unlisten = onAbort(call.options.signal, (reason) => stop.abort(reason));
  let cancelDeadline: Cancel | undefined;
  const flight: Waiting = {};
  const wait = {
    onWaiting(mayBeFree?: boolean, note?: string) {
      Object.assign(flight, { mayBeFree, note });
      cancelDeadline ??= onDeadline(client, call, flight, (error) => stop.abort(error));
    },
  };
  return fly(client, call, stop, wait, (taken) => resultOf(client, call, taken)).finally(() => {
    unlisten();
    cancelDeadline?.();
  });
}

/** Waits for the key until `settle` makes a result of what the wait ended in. The callers keep the deadlines. */
export async function fly<T>(
  client: ClientContext,
  { key, options }: Call<T>,
  signal: Signal,
  wait: Pick<WaitOptions, 'onWaiting' | 'onQueued'>,
  settle: (taken: LeaseHandle | Done) => Promise<Found<T> | undefined>,
): Promise<Outcome<T>> {
  // After `done` with no result, it asks for me, which cannot end in `done` again.
  for (let mode: 'any' | 'me' = 'any'; ; mode = 'me') {
    const taken = await acquireKey(
      client,
      key,
      mode,
      { ...options, signal },
      { ...wait, deadlineMs: Infinity },
    ).catch((refused) => ({ refused }));
    const outcome = 'refused' in taken ? taken : await settle(taken);
    if (outcome) return outcome;
  }
}

/**
 * Finds the result that another client made, or makes it under the lease and releases that. `onEnd` is called as
 * soon as the outcome is known, and returns whether other callers in this client need copies of the result.
 */
export async function resultOf<T>(
  { emit }: ClientContext,
  { key, work, options: { cached, share } }: Call<T>,
  taken: LeaseHandle | Done,
  onEnd?: () => boolean,
): Promise<Found<T> | undefined> {
  const onUnshared = reportUnshared(emit, key);
  if (isDone(taken)) {
    const hit = await lookUp(cached);
    if (!hit) return unpack(JSON.stringify(taken.value), share, onUnshared);
    return onEnd?.() ? pack(hit, share, onUnshared) : hit;
  }
  taken.isWorking = true;
  let ending: ReleaseOptions = {};
  try {
    let found = (await lookUp(cached)) ?? { result: await taken.run(work, taken.asLease()) };
    if (onEnd?.() || share !== false) found = await pack(found, share, onUnshared);
    ending = { done: true, value: share === false ? undefined : toWire(found.packed, onUnshared) };
    return found;
  } finally {
    onEnd?.();
    await taken.release(ending);
  }
}
