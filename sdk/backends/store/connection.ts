import type { Runtime } from '../../../src/leasing/runtime.ts';
import { type ChannelReply, unreachable } from '../../../src/leasing/transport.ts';
import { hasCode, messageOf } from '../../../src/protocol/lock-error.ts';
import { duration, printable } from '../../../src/protocol/text.ts';
import type { Compaction, Exchange, Store } from './store.ts';

const SWEEP_EVERY_MS = 60_000;
/** A request that is stuck while the store answers others is given this many times `timeoutMs`. */
const STALLED_TIMEOUTS = 2;
/** After a pause, timers run before the replies that arrived during it. This lets those be read. */
const LAST_LOOK_MS = 10;

class NoReply extends Error {
  readonly kind: 'silent' | 'stalled';

  constructor(kind: NoReply['kind'], waitedMs: number) {
    super(`No reply in ${duration(waitedMs)}. Check that it is up, and that the pool has a free connection.`);
    this.kind = kind;
  }
}

/** A client's calls to its store. It bounds their time, says what their errors mean, and does the housekeeping. */
export class Connection {
  readonly timeoutMs: number;
  readonly #store: Store;
  readonly #label: string;
  readonly #runtime: Runtime;
  readonly #underWay = new Set<Promise<unknown>>();
  #heardAtMs = -Infinity;
  #sweepAtMs = -Infinity;

  /** `label` names the store in messages. */
  constructor(store: Store, label: string, timeoutMs: number, runtime: Runtime) {
    this.#store = store;
    this.#label = label;
    this.timeoutMs = timeoutMs;
    this.#runtime = runtime;
  }

  async exchange(exchange: Exchange): Promise<string> {
    const page = await this.#inTime(this.#store.exchange(exchange));
    if (exchange.entry !== null) this.#sweepIfDue();
    return page;
  }

  /** A compaction that fails is made up for by the next. */
  compact(make: () => Compaction): void {
    if (this.#store.compact) this.track(this.#inTime(this.#store.compact(make())));
  }

  /** Makes `close` wait for the work, whatever its outcome. */
  track(work: Promise<unknown>): void {
    const leave = () => this.#underWay.delete(work);
    this.#underWay.add(work);
    work.then(leave, leave);
  }

  async untilIdle(): Promise<void> {
    while (this.#underWay.size > 0) await Promise.allSettled(this.#underWay);
  }

  failureOf(error: unknown): ChannelReply {
    // An error for several addresses has no message, only a code.
    const cause = messageOf(error) || String((error as { code?: unknown }).code);
    const message = printable(`${this.#label}: ${cause}`);
    const status = hasCode(error, 'invalid') ? 'invalid' : this.#store.faultOf?.(error);
    return status
      ? { status, message }
      : unreachable(message, error instanceof NoReply ? error.kind : undefined);
  }

  #sweepIfDue(): void {
    const nowMs = this.#runtime.clock.nowMs();
    if (!this.#store.sweep || nowMs < this.#sweepAtMs) return;
    this.#sweepAtMs = nowMs + SWEEP_EVERY_MS;
    const sweeping = this.#inTime(this.#store.sweep()).then((hasMore) => {
      if (hasMore) this.#sweepAtMs = -Infinity;
    });
    this.track(sweeping);
  }

  /** A store that answers other requests is busy rather than down, and must not send a call to its fallback. */
  #inTime<T>(call: Promise<T>): Promise<T> {
    const { clock } = this.#runtime;
    const startedAtMs = clock.nowMs();
    return new Promise((resolve, reject) => {
      const judgeAfter = (ms: number) =>
        clock.after(ms, () => {
          cancel = clock.after(LAST_LOOK_MS, judge);
        });
      const judge = () => {
        const waitedMs = clock.nowMs() - startedAtMs;
        const quietMs = clock.nowMs() - this.#heardAtMs;
        if (quietMs >= this.timeoutMs) reject(new NoReply('silent', waitedMs));
        else if (waitedMs >= STALLED_TIMEOUTS * this.timeoutMs) reject(new NoReply('stalled', waitedMs));
        else cancel = judgeAfter(this.timeoutMs - quietMs);
      };
      let cancel = judgeAfter(this.timeoutMs);
      call.then(
        (result) => {
          this.#heardAtMs = clock.nowMs();
          cancel();
          resolve(result);
        },
        (error) => {
          cancel();
          reject(error);
        },
      );
    });
  }
}
