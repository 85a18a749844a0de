import type { Clock } from '../../../src/leasing/clock.ts';
import { oneAtATime } from './driver.ts';

const RECHECK_MS = 60_000;

/** A check of a server that must have passed within the last minute, and since the last failed request. */
export class Recheck {
  readonly #clock: Clock;
  readonly #run: () => Promise<void>;
  #dueAtMs = -Infinity;

  constructor(clock: Clock, check: () => Promise<void>) {
    this.#clock = clock;
    this.#run = oneAtATime(async () => {
      await check();
      this.#dueAtMs = clock.nowMs() + RECHECK_MS;
    });
  }

  async before<T>(request: () => Promise<T>): Promise<T> {
    if (this.#clock.nowMs() >= this.#dueAtMs) await this.#run();
    try {
      return await request();
    } catch (error) {
      // The next request may reach another server.
      this.#dueAtMs = -Infinity;
      throw error;
    }
  }
}
