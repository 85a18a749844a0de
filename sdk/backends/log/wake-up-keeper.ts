import { within } from '../../../src/leasing/clock.ts';
import { backOffMs, type Runtime } from '../../../src/leasing/runtime.ts';
import type { Cancel } from '../../../src/leasing/signal.ts';
import { wakeUpName } from './format.ts';
import type { WakeUpConnection } from './store.ts';
import type { Stores } from './stores.ts';

const FIRST_PAUSE_MS = 25;
const LONGEST_PAUSE_MS = 5000;
const LINGER_MS = 10_000;

export interface WakeUpOwner {
  readonly name: string;
  readonly stores: Stores;
  notified(log: string, entries: string): void;
  /** The wake-up connection has opened or closed, or the server has forgotten it. The logs that the session is in must be told. */
  wakeUpChanged(): void;
  needsWakeUp(): boolean;
}

/** Keeps a session's wake-up connection open. Each new one has a new name, so that the death of the last says nothing about it. */
export class WakeUpKeeper {
  /** Which wake-up connection is open, or 0. */
  number = 0;
  readonly #owner: WakeUpOwner;
  readonly #runtime: Runtime;
  #state: 'idle' | 'opening' | 'open' | 'pausing' | 'never' = 'idle';
  #wakeUp: WakeUpConnection | undefined;
  /** Each closes a wake-up connection that has been given up. */
  readonly #retired = new Set<() => void>();
  #tries = 0;
  #failures = 0;
  #openedAtMs = -Infinity;
  #firstTry: Promise<void> | undefined;
  #cancelPause: Cancel | undefined;

  constructor(owner: WakeUpOwner, runtime: Runtime) {
    this.#owner = owner;
    this.#runtime = runtime;
    if (!owner.stores.current.openWakeUp) this.#state = 'never';
  }

  get name(): string | undefined {
    return this.number ? wakeUpName(this.#owner.name, this.number) : undefined;
  }

  /**
   * Opens the wake-up connection if it should be open. It returns something to wait for during the first try only, and for at
   * most `patienceMs`: a session's first entry should name its wake-up connection, in case the session dies at once.
   */
  ensure(patienceMs: number): Promise<void> | undefined {
    if (this.#state !== 'idle') return this.#firstTry;
    const opening = this.#open();
    if (this.#tries > 1) return undefined;
    this.#firstTry = within(this.#runtime.clock, patienceMs, opening).then(() => {
      this.#firstTry = undefined;
    });
    return this.#firstTry;
  }

  /** Gives up the open wake-up connection. It may still be sound, so it proves life a little longer, until the logs have been told. */
  replace(): void {
    const wakeUp = this.#wakeUp;
    if (!wakeUp) return;
    [this.number, this.#wakeUp] = [0, undefined];
    const close = () => {
      cancel();
      this.#retired.delete(close);
      wakeUp.close();
    };
    const cancel = this.#runtime.clock.after(LINGER_MS, close);
    this.#retired.add(close);
    if (this.#runtime.clock.nowMs() - this.#openedAtMs > LONGEST_PAUSE_MS) this.#failures = 0;
    this.#pause();
    this.#owner.wakeUpChanged();
  }

  close(): void {
    this.#state = 'never';
    this.#cancelPause?.();
    for (const close of this.#retired) close();
    const wakeUp = this.#wakeUp;
    [this.number, this.#wakeUp] = [0, undefined];
    wakeUp?.close();
  }

  async #open(): Promise<void> {
    this.#state = 'opening';
    const number = ++this.#tries;
    let isBroken = false;
    let wakeUp: WakeUpConnection | undefined;
    try {
      wakeUp = await this.#owner.stores.current.openWakeUp?.(wakeUpName(this.#owner.name, number), {
        notified: (log, entries) => this.#owner.notified(log, entries),
        forgot: () => this.#owner.wakeUpChanged(),
        closed: () => {
          if (isBroken) return;
          isBroken = true;
          if (this.number === number) this.replace();
          // The store must not go on using a broken wake-up connection as a spare connection.
          wakeUp?.close();
        },
      });
      if (!wakeUp) return this.close();
    } catch {
      // The session polls meanwhile. If the store is down, its own requests will say so.
    }
    if (!wakeUp || isBroken || this.#state !== 'opening') {
      wakeUp?.close();
      if (this.#state === 'opening') this.#pause();
      return;
    }
    this.#state = 'open';
    this.#wakeUp = wakeUp;
    this.number = number;
    this.#openedAtMs = this.#runtime.clock.nowMs();
    if (!this.#firstTry) this.#owner.wakeUpChanged();
  }

  #pause(): void {
    this.#state = 'pausing';
    const { reopenWithinMs = LONGEST_PAUSE_MS } = this.#owner.stores.current;
    const pauseMs = backOffMs(this.#runtime, this.#failures++, FIRST_PAUSE_MS, reopenWithinMs);
    this.#cancelPause = this.#runtime.clock.after(pauseMs, () => {
      this.#state = 'idle';
      if (this.#owner.needsWakeUp()) void this.#open();
    });
  }
}
