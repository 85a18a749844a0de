import { LockError, type LockErrorCode } from '../protocol/lock-error.ts';
import { isFailure, type Reply } from '../protocol/messages.ts';
import { duration } from '../protocol/text.ts';

/** What a caller is told of a reply that it did not hope for. */
export function errorOf(reply: Reply): LockError {
  if (!isFailure(reply)) return new LockError('unavailable', `Unexpected reply "${reply.status}".`);
  const renamed: Record<string, LockErrorCode> = {
    not_held: 'lease_lost',
    not_found: 'invalid',
    too_large: 'invalid',
    internal: 'unavailable',
  };
  const code = renamed[reply.status] ?? (reply.status as LockErrorCode);
  const { message, reason, retryAfterMs } = reply;
  return new LockError(code, message, { cause: reason, ...(retryAfterMs && { retryAfterMs }) });
}

export function alreadyReleased(): LockError {
  return new LockError('lease_lost', 'The lease was released or detached.');
}

/** A wait in which the key was never found busy is no `timeout`. */
export function waitRanOut(waitedMs: number, mayBeFree?: boolean, note?: string): LockError {
  const after = `Timed out after ${duration(waitedMs)}`;
  return mayBeFree
    ? new LockError(
        'queue_full',
        `${after} in this client's backlog, or on an overloaded backend. Start fewer calls at once.`,
      )
    : new LockError('timeout', `${after}. ${note ?? 'Raise waitMs or shorten the work.'}`);
}
