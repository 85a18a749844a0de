import { type Clock, within } from '../../../src/leasing/clock.ts';
import { unreachable } from '../../../src/leasing/connector.ts';
import { FINAL_REPLY_MS } from '../../../src/leasing/runtime.ts';
import { onAbort, type Signal } from '../../../src/leasing/signal.ts';
import { hasCode, messageOf } from '../../../src/protocol/lock-error.ts';
import type { Failure } from '../../../src/protocol/messages.ts';
import { printable } from '../../../src/protocol/text.ts';
import { tlsMistakeIn } from '../tls-mistake.ts';
import { type Exchange, Postponed, type Store, wholeLog } from './store.ts';

/** A store that has no probe of its own reads this log, which no key has. */
const PROBE = wholeLog('probe'.padEnd(32, '-'));

export interface Destination {
  /** Makes a store with connections of its own, as far as the user's pool or client allows. */
  open(): Store;
  /** Whether the connections are the user's, so that each one that is stuck is one less for the application. */
  isBorrowed: boolean;
  /** Names the database in messages. */
  label: string;
  timeoutMs: number;
}

/** A client's connections to its database: the store in use, and those that are opened to probe it. */
export class Stores {
  current: Store;
  /** When the store in use last answered. */
  answeredAtMs = -Infinity;
  /** Whether the last probe went unanswered, and nothing has been heard since. */
  isSilent = false;
  readonly #destination: Destination;
  readonly #clock: Clock;
  readonly #probes = new Map<Store, Promise<Failure | undefined>>();
  #hasWritten = false;

  constructor(destination: Destination, clock: Clock) {
    this.current = destination.open();
    this.#destination = destination;
    this.#clock = clock;
  }

  async exchange(exchange: Exchange): Promise<string> {
    try {
      const page = await this.current.exchange(exchange);
      this.#hasWritten ||= exchange.entry !== null;
      this.#answered();
      return page;
    } catch (error) {
      if (error instanceof Postponed) this.#answered();
      throw error;
    }
  }

  probe(signal: Signal): Promise<Failure | undefined> {
    const [underWay] = this.#probes.values();
    if (underWay && this.#destination.isBorrowed) return underWay;
    const store = this.#destination.open();
    const end = (isSilent: boolean) => {
      if (!this.#probes.delete(store)) return;
      this.isSilent = isSilent;
      void this.#close(store);
    };
    const probing = (store.probe?.() ?? store.exchange(PROBE))
      .then(
        () => undefined,
        (error) => this.failureOf(error),
      )
      .finally(() => end(false));
    this.#probes.set(store, probing);
    onAbort(signal, () => end(true));
    return probing;
  }

  /** Closes the connections in use. The next request opens new ones. */
  replace(): void {
    void this.#close(this.current);
    this.current = this.#destination.open();
  }

  async close(): Promise<void> {
    const stores = [this.current, ...this.#probes.keys()];
    this.#probes.clear();
    await Promise.all(stores.map((store) => this.#close(store)));
  }

  failureOf(error: unknown): Failure {
    const mistake = tlsMistakeIn(error);
    // An error for several addresses has no message, only a code.
    const cause = mistake ?? (messageOf(error) || String((error as { code?: unknown }).code));
    const message = printable(`${this.#destination.label}: ${cause}`);
    const fault = mistake || hasCode(error, 'invalid') ? 'invalid' : this.current.faultOf?.(error);
    if (fault !== 'read_only') return fault ? { status: fault, message } : unreachable(message);
    if (this.#hasWritten) return unreachable(message);
    return { status: 'invalid', message: `${message} (It is a replica, or read-only. Name the primary.)` };
  }

  #answered(): void {
    this.answeredAtMs = this.#clock.nowMs();
    this.isSilent = false;
  }

  /** A pool does not end until its stuck queries have. That must hold up neither `close` nor the process. */
  #close(store: Store): Promise<unknown> {
    return within(this.#clock, FINAL_REPLY_MS, store.close());
  }
}
