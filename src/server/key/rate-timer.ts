/** Wakes a throttle's waiters on time. An alarm for each would come late, and would cost a write. */
import type { KeyState } from '../../core/key-state.ts';
import type { Clock } from '../../leasing/clock.ts';
import type { Cancel } from '../../leasing/signal.ts';

/** A timer keeps the object awake, which is billed. It would not have gone to sleep in less than this anyway. */
const LONGEST_TIMER_MS = 10_000;
/** How long before a far wake the alarm comes, to start the timer, and how long after a near one, in case it was lost. */
const ALARM_MARGIN_MS = 5000;

export class RateTimer {
  readonly #clock: Pick<Clock, 'after'>;
  readonly #tick: () => void;
  #set: { atMs: number; cancel: Cancel } | undefined;

  constructor(clock: Pick<Clock, 'after'>, tick: () => void) {
    this.#clock = clock;
    this.#tick = tick;
  }

  /** Returns when the alarm must come in place of the key's next wake, if anybody waits for a rate. */
  stepped({ rateQueue, wakeAtMs }: KeyState, nowMs: number): number | undefined {
    const atMs = rateQueue.size > 0 ? wakeAtMs : null;
    if (this.#set?.atMs !== atMs) {
      this.#set?.cancel();
      this.#set = undefined;
    }
    if (atMs === null) return undefined;
    if (atMs - nowMs > LONGEST_TIMER_MS) return atMs - ALARM_MARGIN_MS;
    this.#set ??= {
      atMs,
      cancel: this.#clock.after(Math.ceil(atMs - nowMs), () => {
        this.#set = undefined;
        this.#tick();
      }),
    };
    return atMs + ALARM_MARGIN_MS;
  }
}
