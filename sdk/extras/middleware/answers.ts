/** What a caller gets in place of the handler's response. */
import { hasCode } from '../../../src/protocol/lock-error.ts';

export interface HttpReply {
  status: number;
  headers: Record<string, string>;
  body: string | Uint8Array<ArrayBuffer>;
}

/** The answer to a request that got no lease. It names no key, because a key may say more than a caller should know. */
export const REFUSAL: HttpReply = {
  status: 503,
  headers: { 'content-type': 'text/plain; charset=utf-8', 'retry-after': '1' },
  body: 'This is busy or unavailable. Try again shortly.\n',
};

/** Whether a wait that failed gets `REFUSAL`. Any other error goes to the application. */
export function isRefusal(error: unknown, hungUp: AbortSignal): boolean {
  return hungUp.aborted || hasCode(error, 'timeout', 'queue_full', 'unavailable', 'closed');
}

/** A response that reports a failure stands even if its lease was lost, as the error of `work` does in `withLock`. */
export function isFailure(status: number): boolean {
  return status >= 400;
}
