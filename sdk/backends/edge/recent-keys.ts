import type { Cancel } from '../../../src/leasing/runtime.ts';
import type { Host } from '../../platform/host.ts';

/** Remembers when something last happened to each key, for at least `keepMs`. It holds only numbers, so a Worker's requests may share it. */
export class RecentKeys {
  readonly #host: Host;
  readonly #keepMs: number;
  #newer = new Map<string, number>();
  #older = new Map<string, number>();
  #rotateAtMs = 0;
  #cancelRotation: Cancel | undefined;

  constructor(host: Host, keepMs: number) {
    this.#host = host;
    this.#keepMs = keepMs;
  }

  lastAtMs(key: string): number {
    return this.#newer.get(key) ?? this.#older.get(key) ?? -Infinity;
  }

  touch(key: string): void {
    const nowMs = this.#host.clock.nowMs();
    if (nowMs >= this.#rotateAtMs) this.#rotate(true);
    this.#newer.set(key, nowMs);
  }

  stop(): void {
    this.#cancelRotation?.();
  }

  #rotate(inUse: boolean): void {
    const { clock, shared } = this.#host;
    [this.#older, this.#newer] = [this.#newer, new Map()];
    this.#cancelRotation?.();
    const goesOn = inUse || this.#older.size > 0;
    this.#rotateAtMs = goesOn ? clock.nowMs() + this.#keepMs : 0;
    if (goesOn) this.#cancelRotation = shared.after(this.#keepMs, () => this.#rotate(false));
  }
}
