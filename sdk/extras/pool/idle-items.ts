import { systemClock as clock } from '../../../src/leasing/clock.ts';
import type { Cancel } from '../../../src/leasing/signal.ts';
import type { PoolOptions } from './options.ts';

/** A box, so that a pool may hold any value, `undefined` too. */
export interface PoolItem<T> {
  readonly value: T;
}

interface IdleItem<T> extends PoolItem<T> {
  readonly expiresAtMs: number;
}

/**
 * A pool's objects while they are not lent: it creates, keeps and destroys them. It lends the one that came back
 * last, so that a surplus grows old and is destroyed. Whoever calls `take` has one of the pool's `max` permits.
 */
export class IdleItems<T> {
  readonly #options: PoolOptions<T>;
  /** Oldest first. */
  readonly #idle: IdleItem<T>[] = [];
  readonly #destroying = new Set<Promise<void>>();
  #idleMs: number;
  #size = 0;
  #stopTimer: Cancel | undefined;
  readonly #waiters: (() => void)[] = [];

  constructor(options: PoolOptions<T>) {
    this.#options = options;
    this.#idleMs = options.idleMs ?? Infinity;
  }

  get size(): number {
    return this.#size;
  }

  get idle(): number {
    return this.#idle.length;
  }

  async take(signal: AbortSignal): Promise<PoolItem<T>> {
    for (;;) {
      signal.throwIfAborted();
      // The timer may be late, or gone with the Worker's request that set it.
      this.#evict();
      const item = this.#idle.pop();
      if (item) {
        if (await passes(this.#options.verify, item)) return item;
        await this.destroy(item);
      } else if (this.#size < this.#options.max) {
        return this.#create();
      } else {
        // The caller has a permit, so what fills the pool is an evicted object that is still being destroyed.
        await new Promise<void>((wake) => this.#waiters.push(wake));
      }
    }
  }

  async giveBack(item: PoolItem<T>): Promise<void> {
    await ((await passes(this.#options.reset, item)) ? this.add(item) : this.destroy(item));
  }

  /** Takes back an object that needs no reset. */
  async add(item: PoolItem<T>): Promise<void> {
    if (this.#idleMs === 0) return this.destroy(item);
    this.#idle.push({ value: item.value, expiresAtMs: clock.nowMs() + this.#idleMs });
    if (this.#idle.length === 1) this.#scheduleEviction();
    this.#changed();
  }

  destroy(item: PoolItem<T>): Promise<void> {
    const destroying = passes(this.#options.destroy, item).then(() => {
      this.#destroying.delete(destroying);
      this.#size--;
      this.#changed();
    });
    this.#destroying.add(destroying);
    return destroying;
  }

  /** Destroys the idle objects, and from now on each that comes back. */
  async close(): Promise<void> {
    this.#idleMs = 0;
    this.#stopTimer?.();
    for (const item of this.#idle.splice(0)) void this.destroy(item);
    await Promise.all(this.#destroying);
  }

  async #create(): Promise<PoolItem<T>> {
    this.#size++;
    try {
      return { value: await this.#options.create() };
    } catch (error) {
      this.#size--;
      this.#changed();
      throw error;
    }
  }

  #changed(): void {
    for (const wake of this.#waiters.splice(0)) wake();
  }

  #evict(): void {
    const nowMs = clock.nowMs();
    const firstFresh = this.#idle.findIndex((item) => item.expiresAtMs > nowMs);
    const expired = this.#idle.splice(0, firstFresh < 0 ? this.#idle.length : firstFresh);
    for (const item of expired) void this.destroy(item);
  }

  #scheduleEviction(): void {
    this.#stopTimer?.();
    const dueMs = this.#idle[0]?.expiresAtMs ?? Infinity;
    this.#stopTimer = clock.after(dueMs - clock.nowMs(), () => {
      this.#evict();
      this.#scheduleEviction();
    });
  }
}

async function passes<T>(hook: ((value: T) => unknown) | undefined, item: PoolItem<T>): Promise<boolean> {
  try {
    return (await hook?.(item.value)) !== false;
  } catch {
    return false;
  }
}
