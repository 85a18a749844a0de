import type { Clock } from '../../../src/leasing/runtime.ts';
import { Channel, type ChannelReply, type Notice } from '../../../src/leasing/transport.ts';
import { type Held, isAcquire, isHeld, type KeyRequest } from '../../../src/protocol/messages.ts';

/** A service that cannot keep leases refuses the field by name, and has changed nothing. */
function isRefusal(reply: ChannelReply): boolean {
  return reply.status === 'invalid' && /unknown field "(keepMs|keep|stop)"/.test(reply.message);
}

/**
 * The wire of a kept lease. It adds the keeper's fields to each request and notes those of each reply, so that
 * the code above it waits, retries and renews as it does for any lease.
 */
export class KeepingChannel extends Channel {
  id = '';
  /** The last fence that a caller was granted. */
  fence = 0;
  /** The last fence that the key was told of. */
  namedFence = 0;
  /** The end of the block of fences. */
  lastFence = 0;
  heardAtMs = -Infinity;
  /** Whether renewals ask only for `keepMs`. */
  isKept = false;
  /** When the client first heard that the lease must end. */
  wantedAtMs: number | undefined;
  /** Whether the lease will serve no further caller. */
  isStopped = false;
  isRefused = false;
  /** Called when the lease has become wanted or stopped. */
  onRecall: (() => void) | undefined;
  readonly #inner: Channel;
  readonly #keepMs: number;
  readonly #clock: Clock;
  #firstFence: number | undefined;
  #heardAtWallMs = -Infinity;
  #staysOpen = false;

  constructor(inner: Channel, keepMs: number, clock: Clock) {
    super();
    this.#inner = inner;
    this.#keepMs = keepMs;
    this.#clock = clock;
    inner.onNotice((notice) => this.#noticed(notice));
  }

  get isWanted(): boolean {
    return this.wantedAtMs !== undefined;
  }

  get longestWaitMs(): number {
    return this.#inner.longestWaitMs;
  }

  /** The wall clock has a say too, because the monotonic one may stand still while a machine is suspended. */
  isInTouch(nowMs: number): boolean {
    return Math.max(nowMs - this.heardAtMs, this.#clock.wallMs() - this.#heardAtWallMs) < this.#keepMs;
  }

  async send(request: KeyRequest, dueAtMs?: number): Promise<ChannelReply> {
    const sent = this.isRefused ? request : this.#withKeeping(request, dueAtMs);
    let reply = await this.#inner.send(sent, dueAtMs);
    if (isRefusal(reply)) {
      this.isRefused = true;
      this.#recall(true);
      if (sent !== request) reply = await this.#inner.send(request, dueAtMs);
    }
    if (isHeld(reply)) return this.#read(reply, sent);
    if (request.op === 'renew') this.#recall(true);
    return reply;
  }

  close(settled: boolean): void {
    if (!this.#staysOpen) this.#inner.close(settled);
  }

  /** Runs `leave`, in which one grant lets go of the channel, and keeps the channel open for the next. */
  handOver<T>(leave: () => T): T {
    this.#staysOpen = true;
    const result = leave();
    this.#staysOpen = false;
    return result;
  }

  #withKeeping(request: KeyRequest, dueAtMs: number | undefined): KeyRequest {
    if (isAcquire(request)) return { ...request, keepMs: this.#keepMs };
    if (request.op !== 'renew') return request;
    this.namedFence = this.fence;
    const renewal = { ...request, fence: this.fence, stop: this.isStopped || undefined };
    // A renewal in the background has no `keep`, which leaves it free to try HTTP if the socket is silent.
    return dueAtMs === undefined ? { ...renewal, keep: this.isKept } : renewal;
  }

  #read(held: Held, sent: KeyRequest): Held {
    if (this.#firstFence === undefined) {
      this.id = held.id;
      this.#firstFence = this.fence = this.namedFence = held.fence;
    }
    // Any other fence belongs to a later lease with the same id, which the grant will notice.
    const isSameLease = held.fence >= this.#firstFence && held.fence <= this.fence;
    // A reply with no block came over HTTP or from an earlier release, and then no recall would arrive.
    const isRecallable = held.lastFence !== undefined && (held.kept || !('keep' in sent && sent.keep));
    if (isSameLease && isRecallable) {
      this.lastFence = Math.max(this.lastFence, held.lastFence as number);
      this.heardAtMs = this.#clock.nowMs();
      this.#heardAtWallMs = this.#clock.wallMs();
      if (held.wanted) this.#recall(false);
    } else this.#recall(true);
    return isSameLease ? { ...held, fence: this.#firstFence } : held;
  }

  #noticed(notice: Notice): void {
    if (notice.type === 'recall') this.#recall(notice.stop);
    else {
      // A recall may have been lost with the socket.
      if (notice.type === 'needs-socket') this.#recall(true);
      this.notify(notice);
    }
  }

  #recall(stop: boolean): void {
    if (this.isStopped || (this.isWanted && !stop)) return;
    this.wantedAtMs ??= this.#clock.nowMs();
    this.isStopped = stop;
    this.onRecall?.();
  }
}
