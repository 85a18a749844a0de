import type { Clock } from '../../../src/leasing/runtime.ts';

/** Remembers when something last happened to each key, for at least `keepMs`. It holds only numbers, so a Worker's requests may share it. */
export class RecentKeys {
  readonly #clock: Clock;
  readonly #keepMs: number;
  #newer = new Map<string, number>();
  #older = new Map<string, number>();
  #rotateAtMs = 0;

  constructor(clock: Clock, keepMs: number) {
    this.#clock = clock;
    this.#keepMs = keepMs;
  }

  lastAtMs(key: string): number {
    return this.#newer.get(key) ?? this.#older.get(key) ?? -Infinity;
  }

  touch(key: string): void {
    const nowMs = this.#clock.nowMs();
    if (nowMs >= this.#rotateAtMs) {
      this.#older = this.#newer;
      this.#newer = new Map();
      this.#rotateAtMs = nowMs + this.#keepMs;
    }
    this.#newer.set(key, nowMs);
  }
}
