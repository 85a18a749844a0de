import { type Clock, Timer, within } from '../../../src/leasing/clock.ts';
import type { Connector, Link, LinkEvents } from '../../../src/leasing/connector.ts';
import { Roster } from '../../../src/leasing/roster.ts';
import { newId, type Runtime } from '../../../src/leasing/runtime.ts';
import type { Signal } from '../../../src/leasing/signal.ts';
import type { Failure } from '../../../src/protocol/messages.ts';
import { logName } from './format.ts';
import { LogClient, type LogSession } from './log-client.ts';
import { type Destination, Stores } from './stores.ts';
import { WakeUpKeeper, type WakeUpOwner } from './wake-up-keeper.ts';

/** A key that is used again soon needs only the entries since its last use. */
const MAX_IDLE_LOGS = 256;
/** A client that has been idle for this long closes its connections, so that a serverless database can sleep. */
const REST_AFTER_MS = 30_000;
const SWEEP_EVERY_MS = 60_000;

function sessionName(runtime: Runtime): string {
  return newId(runtime).slice(0, 14);
}

/** One client's presence in a database, under a random name. It reaches each key through that key's log. */
export class Session implements Connector, LogSession, WakeUpOwner {
  name: string;
  wakeUp: WakeUpKeeper;
  readonly timeoutMs: number;
  readonly clock: Clock;
  readonly stores: Stores;
  readonly #runtime: Runtime;
  /** By log. */
  readonly #busy = new Map<string, LogClient>();
  /** By key, in the order of their last use. So a key that repeats is not hashed again. */
  readonly #idle = new Map<string, LogClient>();
  readonly #underWay = new Roster<Promise<unknown>>();
  readonly #restTimer: Timer;
  #lastNumber = 0;
  #usedAtMs = 0;
  #sweepAtMs = -Infinity;
  #isClosed = false;

  constructor(destination: Destination, runtime: Runtime) {
    this.name = sessionName(runtime);
    this.timeoutMs = destination.timeoutMs;
    this.clock = runtime.clock;
    this.stores = new Stores(destination, runtime.clock);
    this.wakeUp = new WakeUpKeeper(this, runtime);
    this.#runtime = runtime;
    this.#restTimer = new Timer(runtime.clock, () => this.#restIfIdle());
  }

  get isClosed(): boolean {
    return this.#isClosed;
  }

  connect(key: string, events: LinkEvents): Link {
    const idle = this.#idle.get(key);
    const log = idle?.log ?? logName(key);
    const client = idle ?? this.#busy.get(log) ?? new LogClient(log, key, this);
    this.#idle.delete(key);
    this.#busy.set(log, client);
    return client.openLink(events);
  }

  probe(signal: Signal): Promise<Failure | undefined> {
    return this.stores.probe(signal);
  }

  refresh(key: string): void {
    const sinceMs = this.#busy.get(logName(key))?.stopWaiting() ?? Infinity;
    if (this.stores.answeredAtMs >= sinceMs || sinceMs === Infinity) return;
    // Nothing has come back on these connections since, so a firewall may have dropped them all without a word.
    this.stores.replace();
    for (const client of this.#busy.values()) client.stopWaiting();
    this.wakeUp.replace();
  }

  async close(): Promise<void> {
    if (!this.stores.isSilent) await within(this.clock, this.timeoutMs, this.#untilIdle());
    this.#isClosed = true;
    this.#restTimer.cancel();
    this.wakeUp.close();
    await this.stores.close();
  }

  nextNumber(): number {
    return ++this.#lastNumber;
  }

  track(work: Promise<unknown>): void {
    const leave = this.#underWay.add(work);
    work.then(leave, leave);
  }

  wrote(): void {
    const { current } = this.stores;
    if (!current.sweep || this.clock.nowMs() < this.#sweepAtMs) return;
    this.#sweepAtMs = this.clock.nowMs() + SWEEP_EVERY_MS;
    const sweeping = current.sweep().then((hasMore) => {
      if (hasMore) this.#sweepAtMs = -Infinity;
    });
    this.track(sweeping);
  }

  wentIdle(client: LogClient): void {
    if (this.#busy.get(client.log) !== client) return;
    this.#busy.delete(client.log);
    this.#idle.set(client.key, client);
    if (this.#idle.size > MAX_IDLE_LOGS) this.#idle.delete(this.#idle.keys().next().value as string);
    this.#usedAtMs = this.clock.nowMs();
    if (!this.#isClosed) this.#restTimer.runBy(this.#usedAtMs + REST_AFTER_MS);
  }

  notified(log: string, entries: string): void {
    this.#busy.get(log)?.notified(entries);
  }

  wakeUpChanged(): void {
    for (const client of this.#busy.values()) client.announce();
  }

  needsWakeUp(): boolean {
    return this.#busy.size > 0;
  }

  async #untilIdle(): Promise<void> {
    while (this.#underWay.size > 0) await Promise.allSettled(this.#underWay);
  }

  #restIfIdle(): void {
    const restAtMs = this.#usedAtMs + REST_AFTER_MS;
    if (this.#busy.size > 0) return;
    if (this.clock.nowMs() < restAtMs) {
      this.#restTimer.runBy(restAtMs);
      return;
    }
    // The client comes back as a new session, so that the death of this one says nothing about it.
    this.wakeUp.close();
    this.stores.replace();
    this.name = sessionName(this.#runtime);
    this.wakeUp = new WakeUpKeeper(this, this.#runtime);
  }
}
