/** Every choice of a run comes from here, so a seed decides the whole run. */
export class Chance {
  #state: number;

  constructor(seed: number) {
    this.#state = Math.imul(seed, 0x2c1b3c6d) ^ 0x5bd1e995;
  }

  /** From 0 up to 1: a counter, put through an integer hash. */
  fraction(): number {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    let bits = Math.imul(this.#state ^ (this.#state >>> 16), 0x21f0aaad);
    bits = Math.imul(bits ^ (bits >>> 15), 0x735a2d97);
    return ((bits ^ (bits >>> 15)) >>> 0) / 2 ** 32;
  }

  hits(probability: number): boolean {
    return this.fraction() < probability;
  }

  between(least: number, most: number): number {
    return least + this.fraction() * (most - least);
  }

  whole(least: number, most: number): number {
    return Math.floor(this.between(least, most + 1));
  }

  /** Each order of magnitude is as likely as the next, so that both races and long gaps come up. */
  span(leastMs: number, mostMs: number): number {
    return Math.round(leastMs * (mostMs / leastMs) ** this.fraction());
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.whole(0, choices.length - 1)] as T;
  }

  /** The value, or nothing. */
  maybe<T>(probability: number, value: T): T | undefined {
    return this.hits(probability) ? value : undefined;
  }

  bytes = (length: number): Uint8Array => new Uint8Array(length).map(() => this.fraction() * 256);
}
