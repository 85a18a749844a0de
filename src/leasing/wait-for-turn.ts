import { type AcquireRequest, type Failure, isFailure } from '../protocol/messages.ts';
import { waitRanOut } from './errors.ts';
import type { WaitOptions } from './locker.ts';
import { MAX_STALLS, Retries, type TimedReply } from './retry.ts';
import { type Cancel, FINAL_REPLY_MS, onAbort, type Runtime } from './runtime.ts';
import { type Channel, isUnreachable } from './transport.ts';

/**
 * Sends an acquire until it has a final reply. It is sent again after a failure, and before the wait outlasts
 * what one request may ask for. The id makes each repeat safe, and keeps the place in the queue.
 * It rejects only with the signal's reason.
 */
export function waitForTurn(
  channel: Channel,
  request: AcquireRequest,
  wait: WaitOptions,
  timeoutMs: number,
  runtime: Runtime,
): Promise<TimedReply> {
  // The key's deadline and ours can differ by this much through rounding alone.
  const ROUNDING_MS = 5;
  // A transport notices any outage within this many times its `timeoutMs`.
  const UNANSWERED_TIMEOUTS = 3;

  const { clock } = runtime;
  const startedAtMs = clock.nowMs();
  const leftMs = () => Math.max(0, Math.ceil(wait.deadlineMs - clock.nowMs()));
  const retries = new Retries(timeoutMs, runtime);
  let attempts = 0;
  let isPausing = false;
  let mayBeFree = true;
  let over = false;
  let cancelResend: Cancel | undefined;
  let cancelDeadline: Cancel | undefined;
  let cancelUnanswered: Cancel | undefined;
  let unlisten: Cancel | undefined;

  return new Promise<TimedReply>((resolve, reject) => {
    function end<T>(settle: (outcome: T) => void, outcome: T): void {
      over = true;
      cancelResend?.();
      cancelDeadline?.();
      cancelUnanswered?.();
      unlisten?.();
      settle(outcome);
    }

    function resendAfter(ms: number): void {
      cancelResend?.();
      if (ms === 0) void send();
      else cancelResend = clock.after(ms, send);
    }

    function giveUp(): void {
      const { code, message } = waitRanOut(clock.nowMs() - startedAtMs, mayBeFree);
      const reply = { status: code, message } as Failure;
      end(resolve, { reply, sentAtMs: startedAtMs, inDoubt: true });
    }

    function keepDeadline(): void {
      cancelUnanswered?.();
      // The key's own timeout names the holder, so it gets a moment to arrive. But its alarm may be a minute late.
      cancelDeadline ??= clock.after(leftMs() + FINAL_REPLY_MS, giveUp);
      wait.onWaiting?.(mayBeFree);
    }

    async function send(): Promise<void> {
      if (over) return;
      isPausing = false;
      const attempt = ++attempts;
      const sentAtMs = clock.nowMs();
      const reply = await channel.send({ ...request, waitMs: leftMs() });
      // An earlier attempt may still be granted. Any other reply to it is out of date.
      if (over || (attempt < attempts && isFailure(reply))) return;

      const pauseMs = isUnreachable(reply) ? retries.pauseAfter(reply, sentAtMs, wait.deadlineMs) : undefined;
      if (pauseMs !== undefined) {
        isPausing = true;
        if (retries.stalls > MAX_STALLS && leftMs() === 0) giveUp();
        else resendAfter(pauseMs);
      } else if (reply.status === 'timeout' && leftMs() > ROUNDING_MS) {
        retries.answered();
        resendAfter(0);
      } else end(resolve, { reply, sentAtMs, inDoubt: attempts > 1 || isUnreachable(reply) });
    }

    // A request may be lost while its key answers others. That is no outage, but the deadline must still hold.
    if (timeoutMs > 0 && leftMs() > 0)
      cancelUnanswered = clock.after(UNANSWERED_TIMEOUTS * timeoutMs, keepDeadline);
    channel.onNotice((notice) => {
      // During a pause no request is out, so the notice is about an earlier one.
      if (over || isPausing || (notice.type !== 'queued' && notice.type !== 'waiting')) return;
      if (notice.type === 'queued' || !notice.mayBeFree) mayBeFree = false;
      retries.answered();
      if (leftMs() > 0.8 * channel.longestWaitMs) resendAfter(0.8 * channel.longestWaitMs);
      keepDeadline();
      if (notice.type === 'queued') wait.onQueued?.(notice.position);
    });
    unlisten = onAbort(wait.signal, (reason) => end(reject, reason));
    void send();
  });
}
