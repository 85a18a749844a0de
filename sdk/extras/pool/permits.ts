/** A first-in, first-out semaphore. A freed permit passes straight to the first waiter, so none is overtaken. */
export class Permits {
  readonly #count: number;
  #free: number;
  #onAllFree: (() => void) | undefined;
  readonly #waiters = new Set<() => void>();
  // Kept between calls, because a new iterator would step over every deleted entry again.
  readonly #next = this.#waiters.values();

  constructor(count: number) {
    this.#count = count;
    this.#free = count;
  }

  get full(): boolean {
    return this.#free === 0;
  }

  async acquire(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    if (!this.full) {
      this.#free--;
      return;
    }
    await new Promise<void>((admit, reject) => {
      this.#waiters.add(admit);
      signal.addEventListener('abort', () => {
        // If the permit came first, the waiter has it and must give it back.
        if (this.#waiters.delete(admit)) reject(signal.reason);
      });
    });
  }

  release(): void {
    const admit = this.#waiters.size > 0 ? this.#next.next().value : undefined;
    if (admit) {
      this.#waiters.delete(admit);
      admit();
    } else if (++this.#free === this.#count) {
      this.#onAllFree?.();
    }
  }

  /** For one caller only. */
  async allFree(): Promise<void> {
    if (this.#free === this.#count) return;
    await new Promise<void>((resolve) => {
      this.#onAllFree = resolve;
    });
  }
}
