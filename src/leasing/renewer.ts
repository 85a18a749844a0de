import { Heap, type Timed } from '../core/heap.ts';
import { type Clock, Timer } from './clock.ts';

export interface Renewable extends Timed {
  /** The time that it asked for has come. */
  wake(): void;
}

/** One timer for all of a client's leases. Those that are due together are woken together, and so share a request. */
export class Renewer {
  readonly #clock: Clock;
  readonly #leases = new Heap<Renewable>();
  readonly #timer: Timer;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#timer = new Timer(clock, () => this.#wakeDue());
  }

  wakeAt(lease: Renewable, atMs: number): void {
    this.#leases.set(lease, atMs);
    this.#timer.runBy(atMs);
  }

  delete(lease: Renewable): void {
    this.#leases.delete(lease);
    if (!this.#leases.first) this.#timer.cancel();
  }

  close(): void {
    this.#timer.cancel();
  }

  #wakeDue(): void {
    const nowMs = this.#clock.nowMs();
    for (let due = this.#leases.first; due && due.atMs <= nowMs; due = this.#leases.first) {
      this.#leases.delete(due);
      due.wake();
    }
    this.#timer.runBy(this.#leases.first?.atMs ?? Infinity);
  }
}
