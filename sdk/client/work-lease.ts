/**
 * Leases for the extras, which hold one for the user's code. Each is held by a `withLock` whose work lasts until
 * `release`. A closing client waits for such work, whereas it would free a lease from `acquire` while that code runs.
 */
import { MAX_WAITERS } from '../../src/protocol/limits.ts';
import { hasCode } from '../../src/protocol/lock-error.ts';
import type { Lease } from './lease.ts';
import type { Locks } from './locks.ts';
import type { AcquireOptions } from './options.ts';

export type WorkLease = Pick<Lease, 'fence' | 'signal' | 'release'>;

/** Marks the work of a try, so that a trace does not take a busy key for a failure. */
export const IS_TRY: unique symbol = Symbol.for('herdlock.isTry');

export function acquireForWork(
  locks: Locks,
  key: string,
  options: AcquireOptions,
  isTry = false,
): Promise<WorkLease> {
  return new Promise((resolve, reject) => {
    const work = ({ fence, signal }: Lease) =>
      new Promise<void>((endWork) => {
        resolve({
          fence,
          signal,
          release() {
            endWork();
            return wasHeld;
          },
        });
      });
    const wasHeld: Promise<boolean> = locks
      .withLock(key, Object.assign(work, { [IS_TRY]: isTry }), options)
      .then(
        () => true,
        (error) => {
          // This has no effect once the lease has been granted, and the error is then its loss.
          reject(error);
          return false;
        },
      );
  });
}

/** Returns `null` only if the key was found busy. */
export async function tryAcquireForWork(
  locks: Locks,
  key: string,
  shared: boolean,
): Promise<WorkLease | null> {
  try {
    // A call that does not wait needs no place in the queue, so the client's own `maxQueue` must not refuse it.
    return await acquireForWork(locks, key, { shared, waitMs: 0, maxQueue: MAX_WAITERS }, true);
  } catch (error) {
    if (hasCode(error, 'timeout')) return null;
    throw error;
  }
}
