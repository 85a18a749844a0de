import { LockError, type LockErrorCode } from '../core/lock-error.ts';
import { type AcquireRequest, isFailure, type KeyRequest } from '../core/messages.ts';
import { duration } from '../core/text.ts';
import type { Wait } from './grantor.ts';
import { isUnreachable, type Line, type LineReply, type Link, type Unreachable } from './link.ts';
import { backOffMs, type Cancel, LAST_WORD_MS, onAbort, type Runtime } from './runtime.ts';

export interface Answer {
  reply: LineReply;
  /** No later than the moment at which the very message that was answered left. */
  sentAtMs: number;
  /** Whether some copy of the request may still take effect. */
  inDoubt: boolean;
}

/** Two clocks that agree still differ by their rounding. */
const ROUNDING_MS = 5;
const MIN_STALLED_TRIES = 3;
/** Any silence has been noticed within this many of a link's `reconnectMs`. */
const UNANSWERED_TIMEOUTS = 3;

export function errorOf(reply: LineReply): LockError {
  if (!isFailure(reply)) return new LockError('unavailable', `Got the unexpected reply "${reply.status}".`);
  const renamed: Record<string, LockErrorCode> = {
    not_held: 'lease_lost',
    not_found: 'invalid',
    too_large: 'invalid',
    internal: 'unavailable',
  };
  const code = renamed[reply.status] ?? (reply.status as LockErrorCode);
  return new LockError(code, reply.message, reply.reason && { cause: reply.reason });
}

export function waitRanOut(waitedMs: number): LockError {
  return new LockError('timeout', `Timed out after ${duration(waitedMs)}. Raise waitMs or shorten the work.`);
}

/** A call whose leases run out this often before it can use them gives up, however long it may wait. */
export const MAX_SPOILED = 10;

/** For a request that is safe to repeat. The second try covers a kept-alive connection that had been closed. */
export async function sendTwice(line: Line, request: KeyRequest, runtime: Runtime): Promise<Answer> {
  const sentAtMs = runtime.clock.nowMs();
  const reply = await line.send(request);
  if (!isUnreachable(reply) || reply.kind === 'silent') return { reply, sentAtMs, inDoubt: false };
  return { reply: await line.send(request), sentAtMs, inDoubt: true };
}

/**
 * Sends an acquire until it has its last word: again after a broken connection, and again before a wait
 * outgrows what one request may ask for. The id makes each repeat safe, and keeps the place in the queue.
 * Rejects only with the signal's reason.
 */
export function waitForTurn(
  link: Link,
  line: Line,
  request: AcquireRequest,
  wait: Wait,
  runtime: Runtime,
): Promise<Answer> {
  const { clock } = runtime;
  const startedAtMs = clock.nowMs();
  const leftMs = () => Math.max(0, Math.ceil(wait.deadlineMs - clock.nowMs()));
  let attempts = 0;
  let failures = 0;
  let brokeAtMs = 0;
  let over = false;
  let cancelResend: Cancel | undefined;
  let cancelDeadline: Cancel | undefined;
  let cancelUnanswered: Cancel | undefined;
  let unlisten: Cancel | undefined;

  return new Promise<Answer>((resolve, reject) => {
    function end(settle: () => void): void {
      over = true;
      settle();
    }

    function resendAfter(ms: number): void {
      cancelResend?.();
      cancelResend = clock.after(ms, send);
    }

    function giveUp(): void {
      const reply = { status: 'timeout', message: waitRanOut(clock.nowMs() - startedAtMs).message } as const;
      end(() => resolve({ reply, sentAtMs: startedAtMs, inDoubt: true }));
    }

    function queued(position?: number): void {
      failures = 0;
      cancelUnanswered?.();
      // The key's own verdict says who holds it, so it gets a moment. But its alarm may be a minute late.
      cancelDeadline ??= clock.after(leftMs() + LAST_WORD_MS, giveUp);
      if (leftMs() > 0.8 * line.longestWaitMs) resendAfter(0.8 * line.longestWaitMs);
      wait.onQueued?.(position);
    }

    function mayTryAgain({ kind }: Unreachable): boolean {
      if (failures++ === 0 || kind === 'stalled') brokeAtMs = clock.nowMs();
      if (kind) return kind === 'stalled';
      const wasQueued = cancelDeadline !== undefined;
      return failures === 1 || (wasQueued && clock.nowMs() - brokeAtMs < link.reconnectMs);
    }

    async function send(): Promise<void> {
      if (over) return;
      cancelResend?.();
      const attempt = ++attempts;
      const isCurrent = () => !over && attempt === attempts;
      const sentAtMs = clock.nowMs();
      const reply = await line.send({ ...request, waitMs: leftMs() }, (position) => {
        if (isCurrent()) queued(position);
      });
      // An earlier attempt may still bring the good news; any other reply to it is out of date.
      if (over || (!isCurrent() && isFailure(reply))) return;

      if (isUnreachable(reply) && mayTryAgain(reply)) {
        if (failures > MIN_STALLED_TRIES && leftMs() === 0) giveUp();
        else if (failures === 1) void send();
        else resendAfter(backOffMs(runtime, failures, 10, link.reconnectMs / 8));
      } else if (reply.status === 'timeout' && leftMs() > ROUNDING_MS) void send();
      else end(() => resolve({ reply, sentAtMs, inDoubt: attempts > 1 || isUnreachable(reply) }));
    }

    // A request may be lost while its key answers others. That is no outage, but the deadline must still hold.
    if (leftMs() > 0 && link.reconnectMs > 0) {
      cancelUnanswered = clock.after(UNANSWERED_TIMEOUTS * link.reconnectMs, queued);
    }
    unlisten = onAbort(wait.signal, (reason) => end(() => reject(reason)));
    void send();
  }).finally(() => {
    cancelResend?.();
    cancelDeadline?.();
    cancelUnanswered?.();
    unlisten?.();
  });
}
