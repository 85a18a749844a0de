import type { Clock } from '../clock.ts';
import type { Cancel } from '../signal.ts';

/** What a runtime may offer to a client that keeps keys. */
export interface EventLoop {
  /** Runs `run` in the next turn of the loop, sooner than a timer would. */
  nextTurn?(run: () => void): void;
  /** Runs `run` when the process has nothing left to do. Work that `run` starts delays the exit. */
  beforeExit?(run: () => void): Cancel;
}

const SLICE_MS = 2;

/**
 * Local grants are all microtasks, so a loop of them would never let the client read a recall. This ends the
 * event loop's turn every few milliseconds. One serves all keys, or each would add a slice of its own to a turn.
 */
export class TimeSlices {
  readonly #clock: Clock;
  readonly #nextTurn: (run: () => void) => void;
  readonly #waiting: (() => void)[] = [];
  #endsAtMs = -Infinity;

  constructor(clock: Clock, { nextTurn }: EventLoop) {
    this.#clock = clock;
    this.#nextTurn = nextTurn ?? ((run) => clock.after(0, run));
  }

  isOver(nowMs: number): boolean {
    return nowMs >= this.#endsAtMs;
  }

  /** Runs `run` at the start of the next slice. */
  next(run: () => void): void {
    if (this.#waiting.push(run) > 1) return;
    this.#nextTurn(() => {
      for (const each of this.#waiting.splice(0)) {
        this.#endsAtMs = this.#clock.nowMs() + SLICE_MS;
        each();
      }
    });
  }
}
