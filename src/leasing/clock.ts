import { type Cancel, NOTHING, onAbort, type Signal } from './signal.ts';

export interface Clock {
  /** A monotonic time. Every deadline is on this scale. */
  nowMs(): number;
  /** The time of day, for fences and for people. It may jump, so it must not measure a duration. */
  wallMs(): number;
  /** The timer does not keep the process alive. `Infinity` never fires. */
  after(ms: number, run: () => void): Cancel;
}

const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** It looks its globals up on each use, so that a test's fake timers drive it. */
export const systemClock: Clock = {
  nowMs() {
    return performance.now();
  },
  wallMs() {
    return Date.now();
  },
  after(ms, run) {
    if (ms === Infinity) return NOTHING;
    let cancelRest: Cancel | undefined;
    const timer = setTimeout(
      ms > LONGEST_TIMER_MS ? () => (cancelRest = systemClock.after(ms - LONGEST_TIMER_MS, run)) : run,
      Math.min(Math.max(0, Math.ceil(ms)), LONGEST_TIMER_MS),
    );
    (timer as { unref?(): void }).unref?.();
    return () => (cancelRest ? cancelRest() : clearTimeout(timer));
  },
};

/** Rejects with the signal's reason if it aborts first. */
export function sleep(clock: Clock, ms: number, signal?: Signal): Promise<void> {
  return new Promise((resolve, reject) => {
    const cancel = clock.after(ms, () => {
      unlisten();
      resolve();
    });
    const unlisten = onAbort(signal, (reason) => {
      cancel();
      reject(reason);
    });
  });
}

/** Waits at most `ms` for the work, and returns whether it has ended by then, in any way. */
export function within(clock: Clock, ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const cancel = clock.after(ms, () => resolve(false));
    const end = () => {
      cancel();
      resolve(true);
    };
    work.then(end, end);
  });
}

/** A timer that several parties may ask for. It runs once, at the earliest time that any of them named. */
export class Timer {
  readonly #clock: Clock;
  readonly #run: () => void;
  #atMs = Infinity;
  #cancel: Cancel | undefined;

  constructor(clock: Clock, run: () => void) {
    this.#clock = clock;
    this.#run = run;
  }

  runWithin(ms: number): void {
    this.runBy(this.#clock.nowMs() + ms);
  }

  runBy(atMs: number): void {
    if (atMs >= this.#atMs) return;
    this.#cancel?.();
    this.#atMs = atMs;
    this.#cancel = this.#clock.after(atMs - this.#clock.nowMs(), () => {
      this.#atMs = Infinity;
      this.#run();
    });
  }

  cancel(): void {
    this.#cancel?.();
    this.#cancel = undefined;
    this.#atMs = Infinity;
  }
}
