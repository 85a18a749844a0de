import type { ReleaseOptions, ReleaseRequest, Reply } from '../protocol/messages.ts';
import type { Acquisition } from './acquisition.ts';
import { within } from './clock.ts';
import { isUnreachable } from './connector.ts';

/** How long a release that failed may hold up `close()`, or the process's exit. */
const LINGER_MS = 2000;

/**
 * Releases a lease, and returns whether the key still held it. If the backend fails, the caller goes on, and the
 * release is tried in the background until `validUntilMs`, which spares the waiters the rest of the TTL.
 */
export function sendRelease(
  acquisition: Acquisition,
  options: ReleaseOptions,
  validUntilMs: number,
): Promise<boolean> {
  const message: ReleaseRequest = { op: 'release', id: acquisition.id, ...options };
  acquisition.withdraw();
  return acquisition.send(message, { patienceMs: 0 }).answer.then(({ reply, inDoubt }) => {
    const { runtime, liveness, timeoutMs, finishFirst } = acquisition.context;
    if ((isUnreachable(reply) || reply.status === 'queue_full') && runtime.clock.nowMs() < validUntilMs) {
      const retrying = acquisition
        .send(message, { retryUntilMs: validUntilMs })
        .answer.then((last) => closeAfterRelease(acquisition, last.reply));
      if (reply !== liveness.silence)
        finishFirst(within(runtime.clock, Math.min(timeoutMs, LINGER_MS), retrying));
    } else closeAfterRelease(acquisition, reply);
    // After a repeat, a bare `not_held` may only mean that the first copy got through.
    return !(reply.status === 'not_held' && (reply.reason || !inDoubt));
  });
}

export function closeAfterRelease(acquisition: Acquisition, reply: Reply): void {
  acquisition.close(reply.status === 'released' || reply.status === 'not_held');
}
