import { Timer } from '../clock.ts';
import type { Unreachable } from '../connector.ts';
import { backOffMs, type Runtime } from '../runtime.ts';

/** A `PendingRequest`, as the back-off sees it. */
export interface Retried {
  /** How much of a connection it takes. */
  readonly weight: number;
  readonly patience: { spareMs(): number; pausedMs(): number };
  dispatch(): void;
}

const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 2000;

/** The pause that a backend asked for. It is plain data, so a Worker's requests can share it. */
export class RetryAfter {
  /** How many pauses in a row have been asked for. */
  count = 0;
  /** The failure that asked for the last one. */
  failure: Unreachable | undefined;

  leftMs(nowMs: number): number {
    return Math.max(0, (this.failure?.retryAtMs ?? 0) - nowMs);
  }

  note(failure: Unreachable, nowMs: number): void {
    if (!failure.retryAtMs) return;
    if (this.leftMs(nowMs) === 0) this.count++;
    this.failure = failure;
  }
}

/**
 * The one back-off. Requests that failed wait here, and are sent again in rounds, after pauses that grow.
 * While nothing answers, a round sends just one connection's worth, which looks for the backend on behalf of all.
 * The rest follow as soon as anything is answered.
 */
export class Retry {
  readonly #runtime: Runtime;
  readonly #timer: Timer;
  readonly #waiting = new Set<Retried>();
  #rounds = 0;
  #roundAtMs = -Infinity;
  #wasAnswered = false;
  #isHoldingBack = false;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    this.#timer = new Timer(runtime.clock, () => this.#round());
  }

  /** Whether tries are failing and nothing is being answered, so that a request that can wait may as well join them. */
  get isFailing(): boolean {
    return this.#waiting.size > 0 && this.#rounds > 1 && !this.#wasAnswered;
  }

  add(request: Retried): void {
    const quietMs = this.#runtime.clock.nowMs() - this.#roundAtMs;
    // The pauses go on growing across answers, or a connection that keeps dropping would be reopened in a spin.
    if (this.#waiting.size === 0 && quietMs > LONGEST_PAUSE_MS)
      [this.#rounds, this.#wasAnswered] = [0, false];
    this.#waiting.add(request);
    this.#plan([request]);
  }

  delete(request: Retried): void {
    if (this.#waiting.size > 0 && this.#waiting.delete(request) && this.#waiting.size === 0)
      this.#timer.cancel();
  }

  answered(): void {
    this.#wasAnswered = true;
    if (this.#isHoldingBack && this.#waiting.size > 0) this.#timer.runWithin(0);
  }

  #round(): void {
    let room = this.#wasAnswered ? Infinity : 1;
    const due = [...this.#waiting].filter((request) => request.patience.pausedMs() === 0);
    this.#rounds++;
    this.#roundAtMs = this.#runtime.clock.nowMs();
    this.#wasAnswered = this.#isHoldingBack = false;
    for (const request of due) {
      this.#isHoldingBack = room <= 0;
      if (this.#isHoldingBack) break;
      room -= request.weight;
      if (this.#waiting.delete(request)) request.dispatch();
    }
    this.#plan(this.#waiting);
  }

  /** A pause never takes more than a quarter of the time that any request can spare. */
  #plan(requests: Iterable<Retried>): void {
    const pauseMs =
      this.#rounds && backOffMs(this.#runtime, this.#rounds - 1, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    let soonestMs = Infinity;
    for (const { patience } of requests) {
      const ownPauseMs = Math.min(pauseMs, Math.max(FIRST_PAUSE_MS, patience.spareMs() / 4));
      soonestMs = Math.min(soonestMs, patience.pausedMs() + ownPauseMs);
    }
    this.#timer.runWithin(soonestMs);
  }
}
