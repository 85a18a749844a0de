import type { Locks } from '../../client/locks.ts';
import type { AcquireOptions } from '../../client/options.ts';

/** One loan's share of the guard's limit. */
export interface Share {
  /** Aborts if the lease is lost, or its client closes. */
  readonly signal: AbortSignal;
  /** Returns whether the lease was still held. */
  release(): Promise<boolean>;
}

/**
 * The share is held by a `withLock` whose work lasts until `release`. A closing client waits for such work, whereas
 * it would free a lease from `acquire` while the object is still in use.
 */
export function acquireShare(locks: Locks, key: string, options: AcquireOptions): Promise<Share> {
  return new Promise((resolve, reject) => {
    const work = ({ signal }: Pick<Share, 'signal'>) =>
      new Promise<void>((endWork) => {
        resolve({
          signal,
          release() {
            endWork();
            return wasHeld;
          },
        });
      });
    const wasHeld: Promise<boolean> = locks.withLock(key, work, options).then(
      () => true,
      (error) => {
        // This has no effect once the share has been granted, and the error is then its loss.
        reject(error);
        return false;
      },
    );
  });
}
