/**
 * The one rule for whether a backend is there. It is down only if nothing on any key has answered for `timeoutMs`,
 * although new connections were tried all that time. Anything less is a slow backend, or one dead connection.
 *
 * All times here are listening time, which stands still while this process's own event loop is blocked.
 *
 * Silence is noticed after 1.25 to 1.4 times `timeoutMs`, and a round trip. A caller that is waiting in a queue adds the
 * time to the next heartbeat, which is at most 0.625 times `timeoutMs`.
 */
import { MAX_SILENCE_MS } from '../protocol/limits.ts';
import type { Failure } from '../protocol/messages.ts';
import { duration } from '../protocol/text.ts';
import type { Clock } from './clock.ts';
import { type Unreachable, unreachable } from './connector.ts';
import { Abort, type Cancel, type Signal } from './signal.ts';

/** Something that expects to hear from the backend. */
export interface Expecting {
  /** Runs at every tick, for as long as it returns true. At a heartbeat, links on which callers wait are pinged. */
  check(isHeartbeat: boolean): boolean;
}

export type Probe = (signal: Signal) => Promise<Failure | undefined>;

const LONGEST_TICK_MS = 250;
/** A timer may be this much early or late with nothing amiss. */
const TIMER_ERROR_MS = 4;

export class Liveness {
  /** What a request is answered with when the backend has been found silent. */
  readonly silence: Unreachable;
  readonly #clock: Clock;
  readonly #timeoutMs: number;
  readonly #tickMs: number;
  readonly #probe: Probe | undefined;
  readonly #expecting = new Set<Expecting>();
  #cancelTick: Cancel | undefined;
  /** When the next tick is due, on the real clock. */
  #tickAtMs = Infinity;
  #blockedMs = 0;
  #heartbeatAtMs = 0;
  /** When a key last answered. */
  #answeredAtMs = -Infinity;
  /** When anything last came back: an answer, a refusal, or the outcome of a probe. */
  #heardAtMs = -Infinity;
  /** When the newest of all the things that came back had been sent. */
  #newestHeardMs = -Infinity;
  /** When the newest request that failed had been sent. */
  #newestFailedMs = -Infinity;
  /** When the present run of failures began, and when its last one came. */
  #failingSinceMs = 0;
  #failedAtMs = -Infinity;
  /** The time of a slow reply, which fades as quicker ones come. */
  #slowReplyMs = 0;
  #firstProbeAtMs = -Infinity;
  #lastProbeAtMs = -Infinity;

  /** Without `probe`, the backend cannot fall silent, and nothing ticks. `name` is for messages. */
  constructor(clock: Clock, timeoutMs: number, name: string, probe: Probe | undefined) {
    this.silence = unreachable(`${name} said nothing for ${duration(timeoutMs)}.`);
    this.#clock = clock;
    this.#timeoutMs = timeoutMs;
    this.#tickMs = Math.min(timeoutMs / 8, LONGEST_TICK_MS);
    this.#probe = probe;
  }

  listeningMs(realMs = this.#clock.nowMs()): number {
    return Math.min(realMs, this.#tickAtMs) - this.#blockedMs;
  }

  expect(expecting: Expecting): void {
    if (!this.#probe) return;
    this.#expecting.add(expecting);
    if (this.#cancelTick) return;
    this.#heartbeatAtMs = this.listeningMs();
    this.#planTick();
  }

  /** A key has answered. `dueSinceMs` is left out if the answer was not due at once, as at the end of a wait. */
  answered(dueSinceMs?: number): void {
    if (!this.#probe && this.#timeoutMs === 0) return;
    this.#answeredAtMs = this.#heard(dueSinceMs);
    if (dueSinceMs !== undefined)
      this.#slowReplyMs = Math.max(this.#answeredAtMs - dueSinceMs, 0.9 * this.#slowReplyMs);
  }

  failed(sentAtMs: number): void {
    const nowMs = this.#heard(sentAtMs);
    // Two blips with a long pause between them are not one outage.
    if (sentAtMs - this.#failedAtMs > this.#timeoutMs) this.#failingSinceMs = nowMs;
    this.#failedAtMs = nowMs;
    this.#newestFailedMs = Math.max(this.#newestFailedMs, sentAtMs);
  }

  hasAnsweredWithin(ms: number): boolean {
    // A late tick takes some time back, which must not undo what a failed request has already shown.
    return Math.max(this.listeningMs(), this.#newestFailedMs) - this.#answeredAtMs < ms;
  }

  /**
   * Whether a reply that has been due since then is lost, rather than slow. It is, once something that was sent later
   * has come back, and the reply is later than this backend's replies have been. Each `resend` doubles the patience.
   * If nothing at all is coming back, this sends a probe, whose outcome will tell.
   */
  isLost(dueSinceMs: number, resends = 0): boolean {
    const quarterMs = this.#timeoutMs / 4;
    if (this.#hasPassed(quarterMs, Math.max(dueSinceMs, this.#heardAtMs, this.#lastProbeAtMs))) {
      const isFirst = this.#heardAtMs >= this.#lastProbeAtMs || !this.#isProbing();
      this.#lastProbeAtMs = this.listeningMs();
      if (isFirst) this.#firstProbeAtMs = this.#lastProbeAtMs;
      void this.probe().then((failure) => failure === this.silence || this.#checkAll(false));
    }
    const patienceMs = Math.min(this.#timeoutMs, Math.max(quarterMs, 2 * this.#slowReplyMs));
    return this.#newestHeardMs > dueSinceMs && this.#hasPassed(patienceMs * 2 ** resends, dueSinceMs);
  }

  /** Whether the backend is down, for a request that has been unanswered since then, because nothing comes back. */
  isSilent(sinceMs: number): boolean {
    const isUnheard = this.#heardAtMs < this.#firstProbeAtMs && this.#isProbing();
    // A distant backend may be back already, with its answer to the last probe still on the way.
    const forMs = this.#timeoutMs + Math.min(this.#slowReplyMs, this.#timeoutMs / 4);
    return isUnheard && this.listeningMs() - Math.max(sinceMs, this.#firstProbeAtMs) >= forMs;
  }

  /** Whether the backend is down, for a request that first failed then, because every try for `forMs` has failed. */
  isRefusing(sinceMs: number, forMs: number, lastTryMs = this.#newestFailedMs): boolean {
    return lastTryMs - Math.max(sinceMs, this.#failingSinceMs, this.#answeredAtMs) >= forMs;
  }

  /** Tries a new connection, for at most `timeoutMs`. It returns what went wrong, if anything did. */
  probe(): Promise<Failure | undefined> {
    const over = new Abort();
    return new Promise((resolve) => {
      this.expect({
        check: () => {
          if (this.listeningMs() - sentAtMs >= this.#timeoutMs) over.abort(resolve(this.silence));
          return !over.aborted;
        },
      });
      const sentAtMs = this.listeningMs();
      void this.#probe?.(over).then((failure) => {
        if (!over.aborted) this.#heard(sentAtMs);
        over.abort(resolve(failure));
      });
    });
  }

  close(): void {
    this.#cancelTick?.();
    this.#expecting.clear();
  }

  #heard(sentAtMs = -Infinity): number {
    this.#newestHeardMs = Math.max(this.#newestHeardMs, sentAtMs);
    this.#heardAtMs = this.listeningMs();
    return this.#heardAtMs;
  }

  /** A silence in which no reply was due, and so nothing was probed, proves nothing. */
  #isProbing(): boolean {
    return this.listeningMs() - this.#lastProbeAtMs < 0.6 * this.#timeoutMs;
  }

  #hasPassed(ms: number, sinceMs: number): boolean {
    return this.listeningMs() - sinceMs > ms - TIMER_ERROR_MS;
  }

  #planTick(): void {
    this.#tickAtMs = this.#clock.nowMs() + this.#tickMs;
    this.#cancelTick = this.#clock.after(this.#tickMs, () => this.#tick());
  }

  #tick(): void {
    // A late tick shows that the loop was blocked, probably for most of the tick's own time as well. Replies may be
    // here unread, and requests unsent. A little time still counts, or a loop that is always busy would never give up.
    const lateMs = this.#clock.nowMs() - this.#tickAtMs;
    if (lateMs > TIMER_ERROR_MS) this.#blockedMs += lateMs + Math.min(lateMs, 0.75 * this.#tickMs);
    this.#planTick();

    const isHeartbeat = this.#hasPassed(
      Math.min(0.625 * this.#timeoutMs, MAX_SILENCE_MS / 3),
      this.#heartbeatAtMs,
    );
    // The other side judges our silence by its own clock, so a ping is also owed after the loop was blocked.
    const isOwed = isHeartbeat || lateMs > this.#tickMs;
    if (isOwed) this.#heartbeatAtMs = this.listeningMs();
    this.#checkAll(isOwed);
    if (this.#expecting.size > 0) return;
    this.#cancelTick?.();
    this.#cancelTick = undefined;
    this.#tickAtMs = Infinity;
  }

  #checkAll(isHeartbeat: boolean): void {
    for (const each of this.#expecting) if (!each.check(isHeartbeat)) this.#expecting.delete(each);
  }
}
