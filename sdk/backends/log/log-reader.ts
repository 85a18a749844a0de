import { hasCode } from '../../../src/protocol/lock-error.ts';
import { damaged, type Page, type StoredEntry } from './format.ts';
import { Replica } from './replica.ts';

export interface LogListener {
  /** Applies the entry to the replica, and acts on what the key says. */
  play(stored: StoredEntry): void;
  /** The replica is up to date again, after news that this client never heard. */
  caughtUp(): void;
}

/** Brings a replica up to date from pages and notifications, which may overlap and come in any order. */
export class LogReader {
  replica = new Replica();
  hasMissedNews = false;
  readonly #listener: LogListener;
  /** Entries that were pushed ahead of the reply that comes before them. */
  #early: StoredEntry[] = [];

  constructor(listener: LogListener) {
    this.#listener = listener;
  }

  /** `since` is the position that the page was asked from. */
  takePage(page: Page, since: number): void {
    // If the replica has moved meanwhile, the page may be older than it is.
    if (page.isWhole && this.replica.position === since) {
      this.replica = new Replica(page.snapshot);
      this.hasMissedNews = true;
    }
    const start = page.isWhole ? (page.snapshot?.position ?? 0) : since;
    if (this.replica.position < start || !this.#follow(page.entries)) {
      this.replica = new Replica();
      throw new Error('Some entries of the log are missing.');
    }
    if (this.#early.length > 0 && this.#follow(this.#early)) this.#early = [];
  }

  takePushed(entries: StoredEntry[]): void {
    if (!this.#follow(entries)) this.#early.push(...entries);
  }

  /** Drops the entries that came too early, and returns whether there were any. A read must then make up for them. */
  dropEarly(): boolean {
    return this.#early.splice(0).length > 0;
  }

  /** Plays the entries that continue the replica, and returns whether it has come as far as the last of them. */
  #follow(entries: StoredEntry[]): boolean {
    try {
      for (const stored of entries) {
        if (stored.previous === this.replica.position) this.#listener.play(stored);
      }
    } catch (error) {
      this.replica = new Replica();
      throw hasCode(error, 'invalid') ? error : damaged();
    }
    if (this.replica.position < (entries.at(-1)?.position ?? 0)) return false;
    if (this.hasMissedNews) this.#listener.caughtUp();
    this.hasMissedNews = false;
    return true;
  }
}
