import { type Holder, type KeyState, minHoldEndMs } from '../../core/key-state.ts';
import type { Effects } from '../../core/moves.ts';
import { report } from '../../core/report.ts';
import type { Clock } from '../../leasing/clock.ts';
import type { Cancel } from '../../leasing/signal.ts';
import { isResting, LONG_HELD_MS, REPEAT_MS, type Summary, summarizeForBoard } from './busy-key.ts';

export interface ReporterHost {
  key: string;
  after: Clock['after'];
  /** Steps the key with no request, which leads to `stepped`. */
  tick(): void;
  /** Returns whether the board took the report. It never rejects. */
  send(summary: Summary | null): Promise<boolean>;
}

const INTERVAL_MS = 1000;
const NOT_BUSY = '';

/**
 * Tells the board when one key becomes busy, changes, or stops being busy.
 *
 * A step only sets a timer, and the report leaves in a step of its own, so no grant waits for it. Timers keep
 * an object awake, so none is longer than a second and none is set without news. Longer waits use the alarm.
 */
export class Reporter {
  readonly #host: ReporterHost;
  /** What the board was last told, or `undefined` if that is not known. */
  #told: string | undefined = NOT_BUSY;
  #hasStepped = false;
  #sentAtMs = -Infinity;
  #state: 'idle' | 'sending' | 'failed' = 'idle';
  #firstDueAtMs = -Infinity;
  #timer: { atMs: number; cancel: Cancel } | undefined;
  #firedAtMs: number | undefined;

  constructor(host: ReporterHost) {
    this.#host = host;
  }

  /** Returns when the key's alarm must come by, for the board's sake. */
  stepped(state: KeyState, effects: Effects, stepAtMs: number): number {
    // A timer may fire a hair early by the key's clock.
    const nowMs = Math.max(stepAtMs, this.#firedAtMs ?? -Infinity);
    const [oldest] = state.holders.values();
    const isLong = (holder?: Holder) => holder !== undefined && nowMs - holder.grantedAtMs >= LONG_HELD_MS;
    const cap = state.records?.cap;
    const isLasting = isLong(oldest) || cap !== undefined;
    // Hibernation wiped what the board was told, and a key with a long hold or a cap was on it.
    if (!this.#hasStepped && (isLasting || effects.holders.some(({ item }) => isLong(item)))) {
      this.#told = undefined;
    }
    this.#hasStepped = true;

    const { holders, queue, rateQueue, waiting } = state;
    const isBusy = waiting > 0 || isLasting;
    // The common case, a quick cycle on a key that the board does not know, has nothing to tell or to time.
    const isUnlisted = this.#told === NOT_BUSY && this.#state === 'idle' && !this.#timer;
    if (isUnlisted && !isBusy && !(oldest && mayGrowLong(oldest))) return Infinity;

    // A key with a live lease at the head, the common case, is known not to rest without a look at the others.
    const rests = !!oldest?.ended && isResting([...holders.values()]);
    const head = queue.first ?? rateQueue.first;
    const news = isBusy
      ? JSON.stringify([holders.size, oldest?.fence, waiting, head?.place, rests, cap])
      : NOT_BUSY;
    let dueAtMs = this.#dueAtMs(news, isLasting, nowMs);
    if (dueAtMs <= nowMs && this.#firedAtMs !== undefined) {
      void this.#send(news, summarizeForBoard(this.#host.key, report(state, nowMs), rests), nowMs);
      dueAtMs = Infinity;
    }
    const longAtMs =
      oldest && !isLong(oldest) && mayGrowLong(oldest) ? oldest.grantedAtMs + LONG_HELD_MS : Infinity;
    const isSoon = (atMs: number) => atMs <= nowMs + INTERVAL_MS;
    this.#setTimer(Math.min(...[dueAtMs, longAtMs].filter(isSoon)), nowMs);
    // A crash loses the timer, and a long lease or an idle capped key may bring no other step, so each has an alarm.
    const capAtMs = cap && effects.recordsChanged && news !== this.#told ? nowMs + LONG_HELD_MS : Infinity;
    return Math.min(isSoon(dueAtMs) ? Infinity : dueAtMs, longAtMs, capAtMs);
  }

  #dueAtMs(news: string, isLasting: boolean, nowMs: number): number {
    if (this.#state === 'sending') return Infinity;
    // The board asks keys that have gone quiet, so it finds out for itself that one is no longer busy.
    if (this.#state === 'failed') return news === NOT_BUSY ? Infinity : this.#sentAtMs + REPEAT_MS;
    if (news === this.#told && (news === NOT_BUSY || nowMs < this.#sentAtMs + REPEAT_MS)) return Infinity;
    if (isLasting || this.#told !== NOT_BUSY) return this.#sentAtMs + INTERVAL_MS;
    // A queue that is gone within a second is not worth a report, but one that keeps coming back is.
    if (nowMs > this.#firstDueAtMs + INTERVAL_MS) this.#firstDueAtMs = nowMs + INTERVAL_MS;
    return Math.max(this.#firstDueAtMs, this.#sentAtMs + INTERVAL_MS);
  }

  async #send(news: string, summary: Summary | null, nowMs: number): Promise<void> {
    this.#state = 'sending';
    this.#sentAtMs = nowMs;
    const isTaken = await this.#host.send(summary);
    this.#state = isTaken ? 'idle' : 'failed';
    this.#told = isTaken ? news : undefined;
    // The key may have changed meanwhile.
    this.#host.tick();
  }

  #setTimer(atMs: number, nowMs: number): void {
    if (atMs === this.#timer?.atMs) return;
    this.#timer?.cancel();
    this.#timer = undefined;
    if (atMs === Infinity) return;
    const cancel = this.#host.after(Math.max(0, atMs - nowMs), () => {
      this.#timer = undefined;
      this.#firedAtMs = atMs;
      this.#host.tick();
      this.#firedAtMs = undefined;
    });
    this.#timer = { atMs, cancel };
  }
}

/** If not, its end or its renewal brings a step before it counts as long-held. */
function mayGrowLong(holder: Holder): boolean {
  return Math.max(holder.expiresAtMs, minHoldEndMs(holder)) > holder.grantedAtMs + LONG_HELD_MS;
}
