import { hasCode } from '../protocol/lock-error.ts';
import { type Attempt, allOrNone, releaseUnused, renewAged } from './all-or-none.ts';
import { type Grant, grantOf, type Locker, type LockRequest, type WaitOptions } from './locker.ts';
import type { Runtime } from './runtime.ts';

/**
 * Takes every key, or none. It never waits for a key while it holds a later one, so callers that agree on
 * the order cannot deadlock.
 */
export function acquireInOrder(
  locker: Locker,
  requests: LockRequest[],
  wait: WaitOptions,
  runtime: Runtime,
): Promise<Grant[]> {
  return allOrNone(wait, runtime, async (attempt) => {
    const { held } = attempt;
    const takeNext = async () =>
      attempt.add(grantOf(await locker.acquire(requests[held.length] as LockRequest, attempt.wait)));
    // Two callers that cannot wait would each take some keys, and both fail. The first key decides between them.
    if (runtime.clock.nowMs() >= wait.deadlineMs) await takeNext();
    if (requests.length - held.length > 1)
      await tryAllAtOnce(locker, requests.slice(held.length), attempt, runtime);
    while (held.length < requests.length) await takeNext();
    await renewAged(held, runtime);
    return held;
  });
}

/** Tries all the keys without waiting, and keeps those before the first miss. If all are free, that is one round trip. */
async function tryAllAtOnce(
  locker: Locker,
  requests: LockRequest[],
  attempt: Attempt,
  runtime: Runtime,
): Promise<void> {
  const { signal, outlastOutage } = attempt.wait;
  const tries = await Promise.allSettled(
    requests.map((request) => locker.acquire(request, { deadlineMs: -Infinity, signal }).then(grantOf)),
  );
  const errors: unknown[] = [];
  const beyondMiss: Grant[] = [];
  for (const outcome of tries) {
    if (outcome.status === 'rejected') errors.push(outcome.reason);
    else if (errors.length > 0) beyondMiss.push(outcome.value);
    else attempt.add(outcome.value);
  }
  await releaseUnused(beyondMiss, runtime);
  for (const error of errors) {
    if (!hasCode(error, 'timeout', 'queue_full') && !(outlastOutage && hasCode(error, 'unavailable')))
      throw error;
  }
}
