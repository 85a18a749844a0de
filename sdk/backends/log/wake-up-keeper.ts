import { backOffMs, type Cancel, type Runtime } from '../../../src/leasing/runtime.ts';
import { bellName } from './format.ts';
import type { Bell } from './store.ts';
import type { Connection } from './stores.ts';

const FIRST_PAUSE_MS = 25;
const LONGEST_PAUSE_MS = 5000;
const LINGER_MS = 10_000;

export interface BellOwner {
  readonly name: string;
  readonly connection: Connection;
  rang(log: string, lines: string): void;
  /** The bell has opened or closed, or the server has forgotten it. The logs that the session is in must be told. */
  bellChanged(): void;
  needsBell(): boolean;
}

/** Keeps a session's bell open. Each new one has a new name, so that the death of the last says nothing about it. */
export class BellKeeper {
  /** Which bell is open, or 0. */
  number = 0;
  readonly #owner: BellOwner;
  readonly #runtime: Runtime;
  #state: 'idle' | 'opening' | 'open' | 'pausing' | 'never' = 'idle';
  #bell: Bell | undefined;
  /** Each closes a bell that has been given up. */
  readonly #retired = new Set<() => void>();
  #tries = 0;
  #failures = 0;
  #openedAtMs = -Infinity;
  #firstTry: Promise<void> | undefined;
  #cancelPause: Cancel | undefined;

  constructor(owner: BellOwner, runtime: Runtime) {
    this.#owner = owner;
    this.#runtime = runtime;
    if (!owner.connection.store.openBell) this.#state = 'never';
  }

  get name(): string | undefined {
    return this.number ? bellName(this.#owner.name, this.number) : undefined;
  }

  /**
   * Opens the bell if it should be open. It returns something to wait for during the first try only, and for at
   * most `patienceMs`: a session's first line should name its bell, in case the session dies at once.
   */
  ensure(patienceMs: number): Promise<void> | undefined {
    if (this.#state !== 'idle') return this.#firstTry;
    const opening = this.#open();
    if (this.#tries > 1) return undefined;
    this.#firstTry = new Promise<void>((resolve) => {
      const cancel = this.#runtime.clock.after(patienceMs, resolve);
      void opening.then(resolve).then(cancel);
    }).then(() => {
      this.#firstTry = undefined;
    });
    return this.#firstTry;
  }

  /** Gives up the open bell. It may still be sound, so it proves life a little longer, until the logs have been told. */
  replace(): void {
    const bell = this.#bell;
    if (!bell) return;
    [this.number, this.#bell] = [0, undefined];
    const close = () => {
      cancel();
      this.#retired.delete(close);
      bell.close();
    };
    const cancel = this.#runtime.clock.after(LINGER_MS, close);
    this.#retired.add(close);
    if (this.#runtime.clock.nowMs() - this.#openedAtMs > LONGEST_PAUSE_MS) this.#failures = 0;
    this.#pause();
    this.#owner.bellChanged();
  }

  close(): void {
    this.#state = 'never';
    this.#cancelPause?.();
    for (const close of this.#retired) close();
    const bell = this.#bell;
    [this.number, this.#bell] = [0, undefined];
    bell?.close();
  }

  async #open(): Promise<void> {
    this.#state = 'opening';
    const number = ++this.#tries;
    let isBroken = false;
    let bell: Bell | undefined;
    try {
      bell = await this.#owner.connection.store.openBell?.(bellName(this.#owner.name, number), {
        rang: (log, lines) => this.#owner.rang(log, lines),
        forgot: () => this.#owner.bellChanged(),
        closed: () => {
          if (isBroken) return;
          isBroken = true;
          if (this.number === number) this.replace();
          // The store must not go on using a broken bell as a spare connection.
          bell?.close();
        },
      });
      if (!bell) return this.close();
    } catch {
      // The session polls meanwhile. If the store is down, its own requests will say so.
    }
    if (!bell || isBroken || this.#state !== 'opening') {
      bell?.close();
      if (this.#state === 'opening') this.#pause();
      return;
    }
    this.#state = 'open';
    this.#bell = bell;
    this.number = number;
    this.#openedAtMs = this.#runtime.clock.nowMs();
    if (!this.#firstTry) this.#owner.bellChanged();
  }

  #pause(): void {
    this.#state = 'pausing';
    const { reopenWithinMs = LONGEST_PAUSE_MS } = this.#owner.connection.store;
    const pauseMs = backOffMs(this.#runtime, this.#failures++, FIRST_PAUSE_MS, reopenWithinMs);
    this.#cancelPause = this.#runtime.clock.after(pauseMs, () => {
      this.#state = 'idle';
      if (this.#owner.needsBell()) void this.#open();
    });
  }
}
