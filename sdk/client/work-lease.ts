/**
 * Leases for the extras, which hold one for the user's code. Each is held by a `withLock` whose work lasts until
 * `release`. A closing client waits for such work, whereas it would free a lease from `acquire` while that code runs.
 */
import type { Signal } from '../../src/leasing/signal.ts';
import { hasCode } from '../../src/protocol/lock-error.ts';
import { handleBehind } from './handle-of.ts';
import type { Lease } from './lease.ts';
import type { Locks } from './locks.ts';
import { type AcquireOptions, IS_TRY } from './options.ts';

export interface WorkLease extends Pick<Lease, 'fence' | 'signal' | 'release'> {
  /** Aborts when the backend's grant is lost. `signal` cannot tell of that once a close has aborted it. */
  readonly lost: Signal;
}

export function acquireForWork(
  locks: Locks,
  key: string,
  options: AcquireOptions & { [IS_TRY]?: true },
): Promise<WorkLease> {
  return new Promise((resolve, reject) => {
    const work = (lease: Lease) =>
      new Promise<void>((endWork) => {
        resolve({
          fence: lease.fence,
          signal: lease.signal,
          lost: handleBehind(lease).grant.lost,
          release() {
            endWork();
            return wasHeld;
          },
        });
      });
    const wasHeld: Promise<boolean> = locks.withLock(key, work, options).then(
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
    return await acquireForWork(locks, key, { shared, waitMs: 0, [IS_TRY]: true });
  } catch (error) {
    if (hasCode(error, 'timeout')) return null;
    throw error;
  }
}
