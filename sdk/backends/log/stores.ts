import { type Runtime, waitBriefly } from '../../../src/leasing/runtime.ts';
import { type ChannelReply, isUnreachable, unreachable } from '../../../src/leasing/transport.ts';
import { hasCode, messageOf } from '../../../src/protocol/lock-error.ts';
import { duration, printable } from '../../../src/protocol/text.ts';
import { tlsMistakeIn } from '../tls-mistake.ts';
import type { Compaction, Exchange, Store } from './store.ts';

const SWEEP_EVERY_MS = 60_000;
/** A request that is stuck while the store answers others is given this many times `timeoutMs`. */
const STALLED_TIMEOUTS = 2;
/** After half a timeout of silence, new connections get a whole one, which is split into this many tries. */
const FRESH_TRIES = 4;
/** After a pause, timers run before the replies that arrived during it. This lets those be read. */
const LAST_LOOK_MS = 10;
/** A probe reads this log, which no key has. */
const PROBE = { log: 'probe'.padEnd(32, '-'), since: 0, entry: null, ask: [], ring: [], keepMs: 0 };

function probe(store: Store): Promise<unknown> {
  return store.probe?.() ?? store.exchange(PROBE);
}

class NoReply extends Error {
  readonly kind: 'silent' | 'stalled';

  constructor(kind: NoReply['kind'], waitedMs: number) {
    super(`No reply in ${duration(waitedMs)}. Check that it is up, and that the pool has a free connection.`);
    this.kind = kind;
  }
}

export interface Destination {
  /** Makes a store with connections of its own, as far as the user's pool or client allows. */
  open(): Store;
  /** Whether the connections are the user's, so that each one that is stuck is one less for the application. */
  isBorrowed: boolean;
  /** Names the store in messages. */
  label: string;
  timeoutMs: number;
}

/** A client's calls to its store. It bounds their time, says what their errors mean, and does the housekeeping. */
export class Connection {
  readonly timeoutMs: number;
  store: Store;
  readonly #destination: Destination;
  readonly #runtime: Runtime;
  readonly #onReplaced: () => void;
  readonly #underWay = new Set<Promise<unknown>>();
  /** Each gives up on one request that has no reply yet. */
  readonly #unanswered = new Set<(kind: NoReply['kind']) => void>();
  /** Further stores, which are being tried because the first has gone quiet. */
  readonly #fresh = new Set<Store>();
  #nextFreshAtMs = -Infinity;
  #heardAtMs = -Infinity;
  /** Whether the store was found silent, and has not been heard from since. */
  #isSilent = false;
  #isClosed = false;
  #hasWritten = false;
  #sweepAtMs = -Infinity;

  /** `onReplaced` is called when the old connections have been found dead. */
  constructor(destination: Destination, runtime: Runtime, onReplaced: () => void) {
    this.timeoutMs = destination.timeoutMs;
    this.store = destination.open();
    this.#destination = destination;
    this.#runtime = runtime;
    this.#onReplaced = onReplaced;
  }

  async exchange(exchange: Exchange): Promise<string> {
    if (this.#isClosed) throw new NoReply('silent', 0);
    const page = await this.#inTime(this.store.exchange(exchange));
    if (exchange.entry !== null) {
      this.#hasWritten = true;
      this.#sweepIfDue();
    }
    return page;
  }

  probe(): Promise<boolean> {
    return this.#inTime(probe(this.store)).then(
      () => true,
      (error) =>
        this.store.faultOf?.(error) !== 'read_only' &&
        (!isUnreachable(this.failureOf(error)) || (error as NoReply).kind === 'stalled'),
    );
  }

  /** A compaction that fails is made up for by the next. */
  compact(make: () => Compaction): void {
    if (this.store.compact) this.track(this.#inTime(this.store.compact(make())));
  }

  /** Makes `untilIdle` wait for the work, whatever its outcome. */
  track(work: Promise<unknown>): void {
    const leave = () => this.#underWay.delete(work);
    this.#underWay.add(work);
    work.then(leave, leave);
  }

  /** A silent store is not waited for again. */
  async untilIdle(): Promise<void> {
    while (this.#underWay.size > 0 && !this.#isSilent) await Promise.allSettled(this.#underWay);
  }

  /** Closes the connections of a client that has nothing to do. The next request opens new ones. */
  rest(): void {
    void this.#closeStore(this.store);
    this.store = this.#destination.open();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const giveUp of this.#unanswered) giveUp('silent');
    const stores = [this.store, ...this.#fresh];
    this.#fresh.clear();
    await Promise.all(stores.map((store) => this.#closeStore(store)));
  }

  failureOf(error: unknown): ChannelReply {
    // An error for several addresses has no message, only a code.
    const mistake = tlsMistakeIn(error);
    const cause = mistake ?? (messageOf(error) || String((error as { code?: unknown }).code));
    const message = printable(`${this.#destination.label}: ${cause}`);
    const fault = mistake || hasCode(error, 'invalid') ? 'invalid' : this.store.faultOf?.(error);
    if (fault === 'read_only') {
      return this.#hasWritten
        ? unreachable(message)
        : { status: 'invalid', message: `${message} (It is a replica, or read-only. Name the primary.)` };
    }
    return fault
      ? { status: fault, message }
      : unreachable(message, error instanceof NoReply ? error.kind : undefined);
  }

  #sweepIfDue(): void {
    const nowMs = this.#runtime.clock.nowMs();
    if (!this.store.sweep || nowMs < this.#sweepAtMs) return;
    this.#sweepAtMs = nowMs + SWEEP_EVERY_MS;
    const sweeping = this.#inTime(this.store.sweep()).then((hasMore) => {
      if (hasMore) this.#sweepAtMs = -Infinity;
    });
    this.track(sweeping);
  }

  /** A store that answers other requests, or new connections, is not down, and must not send a call to its fallback. */
  #inTime<T>(call: Promise<T>): Promise<T> {
    const { clock } = this.#runtime;
    const halfMs = this.timeoutMs / 2;
    const startedAtMs = clock.nowMs();
    let freshTries = 0;
    return new Promise((resolve, reject) => {
      const end = (settle: () => void) => {
        cancel();
        this.#unanswered.delete(giveUp);
        settle();
      };
      const giveUp = (kind: NoReply['kind']) =>
        end(() => reject(new NoReply(kind, clock.nowMs() - startedAtMs)));
      const judgeAfter = (ms: number) =>
        clock.after(ms, () => {
          cancel = clock.after(LAST_LOOK_MS, judge);
        });
      const judge = () => {
        const quietMs = clock.nowMs() - Math.max(this.#heardAtMs, startedAtMs);
        if (quietMs >= this.timeoutMs && freshTries >= FRESH_TRIES) {
          this.#isSilent = true;
          return giveUp('silent');
        }
        if (quietMs < halfMs && clock.nowMs() - startedAtMs >= STALLED_TIMEOUTS * this.timeoutMs)
          return giveUp('stalled');
        freshTries = quietMs < halfMs && !this.#isSilent ? 0 : freshTries + 1;
        if (freshTries > 0) this.#tryFresh();
        cancel = judgeAfter(freshTries > 0 ? this.timeoutMs / FRESH_TRIES : halfMs - quietMs);
      };
      // Connections that are known to be silent are not waited for before new ones are tried.
      let cancel = judgeAfter(this.#isSilent ? 0 : halfMs);
      this.#unanswered.add(giveUp);
      call.then(
        (result) => {
          this.#heard();
          end(() => resolve(result));
        },
        (error) => end(() => reject(error)),
      );
    });
  }

  #heard(): void {
    this.#heardAtMs = this.#runtime.clock.nowMs();
    this.#isSilent = false;
  }

  /** A firewall may have dropped the old connections without a word. If new ones answer first, they take over. */
  #tryFresh(): void {
    const { clock } = this.#runtime;
    if (clock.nowMs() < this.#nextFreshAtMs || (this.#destination.isBorrowed && this.#fresh.size > 0)) return;
    this.#nextFreshAtMs = clock.nowMs() + this.timeoutMs / FRESH_TRIES;
    const [fresh, heardAtMs] = [this.#destination.open(), this.#heardAtMs];
    this.#fresh.add(fresh);
    const finish = (hasAnswered: boolean) => {
      cancel();
      if (!this.#fresh.delete(fresh)) return;
      let spare = fresh;
      if (hasAnswered && this.#heardAtMs === heardAtMs) {
        [this.store, spare] = [fresh, this.store];
        this.#heard();
        for (const giveUp of this.#unanswered) giveUp('stalled');
        this.#onReplaced();
      }
      void this.#closeStore(spare);
    };
    const cancel = clock.after(this.timeoutMs, () => finish(false));
    probe(fresh).then(
      () => finish(true),
      () => finish(false),
    );
  }

  /** A pool does not end until its stuck queries have. That must hold up neither `close` nor the process. */
  #closeStore(store: Store): Promise<void> {
    return waitBriefly({ ...this.#runtime, keepAlive() {} }, store.close());
  }
}
