import type { Cancel } from '../../../src/leasing/runtime.ts';
import type { Platform } from '../../platform/platform.ts';

/** When something last happened to each key, for at least `keepMs`. Plain data, so a Worker's requests may share it. */
export class RecentKeys {
  readonly #platform: Platform;
  readonly #keepMs: number;
  #newer = new Map<string, number>();
  #older = new Map<string, number>();
  #turnAtMs = 0;
  #cancelTurn: Cancel | undefined;

  constructor(platform: Platform, keepMs: number) {
    this.#platform = platform;
    this.#keepMs = keepMs;
  }

  lastAtMs(key: string): number {
    return this.#newer.get(key) ?? this.#older.get(key) ?? -Infinity;
  }

  touch(key: string): void {
    const nowMs = this.#platform.clock.nowMs();
    if (nowMs >= this.#turnAtMs) this.#turn(true);
    this.#newer.set(key, nowMs);
  }

  stop(): void {
    this.#cancelTurn?.();
  }

  #turn(inUse: boolean): void {
    const { clock, sharesIo } = this.#platform;
    [this.#older, this.#newer] = [this.#newer, new Map()];
    this.#cancelTurn?.();
    const goesOn = inUse || this.#older.size > 0;
    this.#turnAtMs = goesOn ? clock.nowMs() + this.#keepMs : 0;
    if (goesOn && sharesIo) this.#cancelTurn = clock.after(this.#keepMs, () => this.#turn(false));
  }
}
