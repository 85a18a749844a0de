import { hasCode, LockError } from '../../protocol/lock-error.ts';
import type { Grant, WaitOptions } from '../locker.ts';
import { type Runtime, waitBriefly } from '../runtime.ts';
import { Abort, type Cancel, onAbort } from '../signal.ts';
import { MAX_EXPIRED_GRANTS } from '../validity.ts';

/** One try at taking several grants. */
export interface Taking {
  readonly held: Grant[];
  /** The options for each further wait. Its signal also aborts when a grant that is held is lost. */
  readonly wait: WaitOptions;
  add(grant: Grant): void;
}

/**
 * Runs `take` until it ends with all of its grants still held. If one is lost on the way, it starts again
 * while there is time. However it fails, everything that it took is released.
 */
export async function allOrNone<T>(
  wait: WaitOptions,
  runtime: Runtime,
  take: (attempt: Taking) => Promise<T>,
): Promise<T> {
  for (let attempts = 1; ; attempts++) {
    const signal = new Abort();
    const listeners: Cancel[] = [onAbort(wait.signal, (reason) => signal.abort(reason))];
    const held: Grant[] = [];
    try {
      const result = await take({
        held,
        wait: { ...wait, signal },
        add(grant) {
          held.push(grant);
          listeners.push(onAbort(grant.lost, (reason) => signal.abort(reason)));
        },
      });
      for (const grant of held) grant.lost.throwIfAborted();
      wait.signal?.throwIfAborted();
      return result;
    } catch (error) {
      await releaseUnused(held, runtime);
      wait.signal?.throwIfAborted();
      if (!hasCode(error, 'lease_lost')) throw error;
      if (attempts >= MAX_EXPIRED_GRANTS || runtime.clock.nowMs() >= wait.deadlineMs) {
        throw new LockError('queue_full', `One lock was lost during the wait for another. ${error.message}`);
      }
      wait.onWaiting?.(true);
    } finally {
      for (const unlisten of listeners) unlisten();
    }
  }
}

/** Renews the grants that aged while the caller waited for others, so that it starts with most of its TTL. */
export async function renewAged(grants: Grant[], runtime: Runtime): Promise<void> {
  const aged = grants.filter((grant) => grant.isAged);
  // A renewal that fails leaves a lease that is still good, or one whose signal has aborted.
  if (aged.length > 0) await waitBriefly(runtime, Promise.allSettled(aged.map((grant) => grant.renew())));
}

/** Releases grants that never reached the caller, last first. */
export async function releaseUnused(grants: Grant[], runtime: Runtime): Promise<void> {
  if (grants.length === 0) return;
  await waitBriefly(
    runtime,
    Promise.all(grants.toReversed().map((grant) => grant.release({ unused: true }))),
  );
}
