import { LockError, type LockErrorCode } from '../protocol/lock-error.ts';
import { type AcquireRequest, isFailure, type KeyRequest } from '../protocol/messages.ts';
import { duration } from '../protocol/text.ts';
import type { WaitOptions } from './locker.ts';
import { backOffMs, type Cancel, FINAL_REPLY_MS, onAbort, type Runtime } from './runtime.ts';
import {
  type Channel,
  type ChannelReply,
  isUnreachable,
  type Transport,
  type Unreachable,
} from './transport.ts';

export interface TimedReply {
  reply: ChannelReply;
  /** When the copy of the request that was answered was sent, or some earlier time. */
  sentAtMs: number;
  /** Whether some copy of the request may still take effect. */
  inDoubt: boolean;
}

/** The key's deadline and ours can differ by this much through rounding alone. */
const ROUNDING_MS = 5;
const MIN_STALLED_TRIES = 3;
/** A transport notices any silence within this many times its `timeoutMs`. */
const UNANSWERED_TIMEOUTS = 3;

export function errorOf(reply: ChannelReply): LockError {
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

/** A call gives up, however long it may wait, once this many grants have run out before it could use them. */
export const MAX_EXPIRED_GRANTS = 10;

/** Sends a request that is safe to repeat. The second try covers a kept-alive connection that had been closed. */
export async function sendTwice(
  channel: Channel,
  request: KeyRequest,
  runtime: Runtime,
): Promise<TimedReply> {
  const sentAtMs = runtime.clock.nowMs();
  const reply = await channel.send(request);
  if (!isUnreachable(reply) || reply.kind === 'silent') return { reply, sentAtMs, inDoubt: false };
  return { reply: await channel.send(request), sentAtMs, inDoubt: true };
}

/**
 * Sends an acquire until it has a final reply. It is sent again after a broken connection, and before the wait
 * outlasts what one request may ask for. The id makes each repeat safe, and keeps the place in the queue.
 * It rejects only with the signal's reason.
 */
export function waitForTurn(
  transport: Transport,
  channel: Channel,
  request: AcquireRequest,
  wait: WaitOptions,
  runtime: Runtime,
): Promise<TimedReply> {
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

  return new Promise<TimedReply>((resolve, reject) => {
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

    function waiting(): void {
      failures = 0;
      cancelUnanswered?.();
      // The key's own timeout names the holder, so it gets a moment to arrive. But its alarm may be a minute late.
      cancelDeadline ??= clock.after(leftMs() + FINAL_REPLY_MS, giveUp);
      if (leftMs() > 0.8 * channel.longestWaitMs) resendAfter(0.8 * channel.longestWaitMs);
      wait.onWaiting?.();
    }

    function mayTryAgain({ kind }: Unreachable): boolean {
      if (failures++ === 0 || kind === 'stalled') brokeAtMs = clock.nowMs();
      if (kind) return kind === 'stalled';
      const wasQueued = cancelDeadline !== undefined;
      return failures === 1 || (wasQueued && clock.nowMs() - brokeAtMs < transport.timeoutMs);
    }

    async function send(): Promise<void> {
      if (over) return;
      cancelResend?.();
      const attempt = ++attempts;
      const sentAtMs = clock.nowMs();
      const reply = await channel.send({ ...request, waitMs: leftMs() });
      // An earlier attempt may still be granted. Any other reply to it is out of date.
      if (over || (attempt < attempts && isFailure(reply))) return;

      if (isUnreachable(reply) && mayTryAgain(reply)) {
        if (failures > MIN_STALLED_TRIES && leftMs() === 0) giveUp();
        else if (failures === 1) void send();
        else resendAfter(backOffMs(runtime, failures, 10, transport.timeoutMs / 8));
      } else if (reply.status === 'timeout' && leftMs() > ROUNDING_MS) void send();
      else end(() => resolve({ reply, sentAtMs, inDoubt: attempts > 1 || isUnreachable(reply) }));
    }

    // A request may be lost while its key answers others. That is no outage, but the deadline must still hold.
    if (leftMs() > 0 && transport.timeoutMs > 0) {
      cancelUnanswered = clock.after(UNANSWERED_TIMEOUTS * transport.timeoutMs, waiting);
    }
    channel.onNotice((notice) => {
      if (over || (notice.type !== 'queued' && notice.type !== 'waiting')) return;
      waiting();
      if (notice.type === 'queued') wait.onQueued?.(notice.position);
    });
    unlisten = onAbort(wait.signal, (reason) => end(() => reject(reason)));
    void send();
  }).finally(() => {
    cancelResend?.();
    cancelDeadline?.();
    cancelUnanswered?.();
    unlisten?.();
  });
}
