/** When a key is worth keeping. Nothing here bears on safety. */
import type { Cancel } from '../signal.ts';
import type { EventLoop } from './event-loop.ts';

/** A kept key that is in use writes about five rows a second, so a client keeps only so many. */
const MAX_KEPT_KEYS = 64;
const FIRST_SKIPS = 4;
const MOST_SKIPS = 64;

interface KeptKey {
  giveBackIfIdle(): void;
}

/** The keys that one client keeps. They are given back when the process is about to exit. */
export class KeptKeys {
  /** How long the last release took. */
  roundTripMs = 0;
  readonly #loop: EventLoop;
  readonly #keepers = new Set<KeptKey>();
  #stopListening: Cancel | undefined;

  constructor(loop: EventLoop) {
    this.#loop = loop;
  }

  /** Returns whether the key may be kept. */
  add(keeper: KeptKey, keepMs: number): boolean {
    // Over a slow link, renewals could not keep up with so short a lease.
    if (this.roundTripMs > keepMs / 4) return false;
    if (this.#keepers.size >= MAX_KEPT_KEYS) return this.#keepers.has(keeper);
    this.#keepers.add(keeper);
    this.#stopListening ??= this.#loop.beforeExit?.(() => {
      for (const each of this.#keepers) each.giveBackIfIdle();
    });
    return true;
  }

  delete(keeper: KeptKey): void {
    if (!this.#keepers.delete(keeper) || this.#keepers.size > 0) return;
    this.#stopListening?.();
    this.#stopListening = undefined;
  }
}

/** A keep that no caller uses only delays someone else. After each such keep, more of the next ones are skipped. */
export class KeepBackOff {
  #isUnused = false;
  #nextSkips = FIRST_SKIPS;
  #skipsLeft = 0;

  /** Returns whether this chance to keep the key should be passed up. */
  skips(): boolean {
    return this.#skipsLeft-- > 0;
  }

  kept(): void {
    this.#isUnused = true;
  }

  used(): void {
    if (this.#isUnused) this.#nextSkips = FIRST_SKIPS;
    this.#isUnused = false;
  }

  ended(): void {
    if (!this.#isUnused) return;
    this.#isUnused = false;
    this.#skipsLeft = this.#nextSkips;
    this.#nextSkips = Math.min(MOST_SKIPS, 4 * this.#nextSkips);
  }
}
