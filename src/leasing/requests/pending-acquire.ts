import { isFailure, type Message, type WaitRequest } from '../../protocol/messages.ts';
import type { Copy } from '../links/key-link.ts';
import { FINAL_REPLY_MS } from '../runtime.ts';
import type { Cancel } from '../signal.ts';
import { PendingRequest, type Route, type TimedReply } from './pending-request.ts';

/** The key's deadline and ours can differ by this much through rounding alone. */
const ROUNDING_MS = 5;

/**
 * A request that may wait in the key's queue. Each copy asks for the time that the call has left, and takes over the
 * place of the last.
 *
 * On a link that only replies, such as HTTP, nothing would tell a wait from an outage. So a trial goes first, whose
 * reply is due at once, and the wait follows when the key has answered that.
 */
export class PendingAcquire extends PendingRequest {
  declare readonly message: WaitRequest;
  /** Whether it has yet to be routed for the first time. */
  isNew = true;
  /** Whether the key has been found busy. */
  isBusy = false;
  /** Whether it may have a place in the key's queue. */
  hasPlace = false;
  #needsTrial = true;
  /** What the key last said of its cap. */
  #note: string | undefined;
  #cancelDeadline: Cancel | undefined;
  #cancelExtension: Cancel | undefined;

  /** Whether the call has time left to wait. */
  get mayWait(): boolean {
    return this.#leftMs() > 0;
  }

  /** Whether its next copy will wait in the key's queue, and so keep a connection, whatever the link. */
  get willWait(): boolean {
    return !this.#needsTrial && this.mayWait;
  }

  /** From now on, the call's own deadline applies. */
  foundBusy(): void {
    this.isBusy = true;
    this.#needsTrial = false;
    this.resends = 0;
    this.patience.restart();
    // The key's own timeout names the holder, so it gets a moment to arrive. But its alarm may be a minute late.
    this.#cancelDeadline ??= this.context.runtime.clock.after(this.#leftMs() + FINAL_REPLY_MS, () =>
      this.runOut(false, this.#note),
    );
    this.options.wait?.onWaiting?.(false, this.#note);
  }

  /** Asks whether the key has come free, for a call that has no connection to wait on. */
  poll(): void {
    this.#needsTrial = true;
    this.dispatch();
  }

  protected override sendOn(route: Route): Copy {
    const { onlyReplies, longestWaitMs } = route.link.wire;
    const waitMs = Math.min(this.#leftMs(), longestWaitMs);
    const waitsUnheard = onlyReplies && waitMs > 0;
    if (waitsUnheard && this.#needsTrial) {
      // A try that does not wait would end the wait before it. A waiter's renewal changes nothing.
      const { id } = this.message;
      return super.sendOn(route, this.hasPlace ? { op: 'renew', id } : { ...this.message, waitMs: 0 }, true);
    }
    const copy = super.sendOn(route, { ...this.message, waitMs });
    if (waitsUnheard) this.#queued(copy);
    return copy;
  }

  protected override answered(copy: Copy, message: Message): void {
    const isLatest = copy === this.latest;
    const hasTimeLeft = this.#leftMs() > ROUNDING_MS;
    const isStillBusy =
      message.status === 'timeout'
        ? hasTimeLeft
        : message.status === 'not_held' && copy.isTrial && this.hasPlace;
    if (message.status === 'queued' || message.status === 'timeout') this.#note = message.note;
    if (message.status === 'queued') {
      if (!isLatest) return;
      this.acquisition.confirmed(copy.link);
      for (const other of this.copies) if (other !== copy) this.forget(other);
      this.leaveWindow(copy);
      this.#queued(copy);
      this.options.wait?.onQueued?.(message.position);
    } else if (isStillBusy && (isLatest || (copy.isTrial && this.latest?.isTrial))) {
      // The key is busy. The request goes out again as a wait, which `Routes` puts on a socket if it can.
      this.forget(copy);
      // A trial that was refused has left nothing behind.
      if (this.sent === 1 && !this.hasPlace) this.sent = 0;
      this.latest = undefined;
      this.foundBusy();
      this.dispatch();
      this.acquisition.movedOn(this);
    } else if (isStillBusy || (!isLatest && isFailure(message) && hasTimeLeft)) {
      // An earlier copy may still be granted. But a later one has taken over its wait, so its refusal means nothing.
      this.forget(copy);
    } else super.answered(copy, message);
  }

  protected override interrupted(): void {
    this.#needsTrial = true;
    super.interrupted();
  }

  /** A call that knows the key to be busy has its own deadline. */
  protected override overdue(): void {
    if (!this.isBusy) super.overdue();
  }

  protected override finish(answer: TimedReply, answered?: Copy): void {
    this.#cancelDeadline?.();
    this.#cancelExtension?.();
    super.finish(answer, answered);
  }

  #queued(copy: Copy): void {
    const extendAfterMs = 0.8 * copy.link.wire.longestWaitMs;
    copy.dueSinceMs = undefined;
    this.hasPlace = true;
    this.#cancelExtension?.();
    // The wait is sent again before it outlasts what one request may ask for.
    if (this.#leftMs() > extendAfterMs)
      this.#cancelExtension = this.context.runtime.clock.after(
        extendAfterMs,
        () => copy === this.latest && this.transmit(),
      );
    this.leaveWindow();
    this.acquisition.movedOn(this);
    this.foundBusy();
  }

  #leftMs(): number {
    const deadlineMs = this.options.wait?.deadlineMs ?? -Infinity;
    return Math.max(0, Math.ceil(deadlineMs - this.context.runtime.clock.nowMs()));
  }
}
