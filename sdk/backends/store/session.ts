import { createHash } from 'node:crypto';
import { type Clock, newId, type Runtime, waitBriefly } from '../../../src/leasing/runtime.ts';
import { type Channel, isUnreachable, type Transport } from '../../../src/leasing/transport.ts';
import { BellKeeper, type BellOwner } from './bell-keeper.ts';
import { Connection } from './connection.ts';
import { Follower, type FollowerContext } from './follower.ts';
import type { Store } from './store.ts';

/** A key that is used again soon needs only the lines since its last use. */
const MAX_IDLE_FOLLOWERS = 256;
/** A probe reads this log, which no key has. */
const PROBE = { log: 'probe'.padEnd(32, '-'), since: 0, entry: null, ask: [], ring: [], keepMs: 0 };

/** A store sees only this digest, so no key is too long for it, or means anything to its query language. */
export function logName(key: string): string {
  return createHash('sha256').update(key).digest('base64url').slice(0, 32);
}

/** One client's presence in a store, under a random name. */
export class Session implements Transport, FollowerContext, BellOwner {
  readonly name: string;
  readonly timeoutMs: number;
  readonly clock: Clock;
  readonly connection: Connection;
  readonly bell: BellKeeper;
  readonly #store: Store;
  readonly #runtime: Runtime;
  readonly #busy = new Map<string, Follower>();
  /** In the order of their last use. */
  readonly #idle = new Map<string, Follower>();
  #lastNumber = 0;
  #isClosed = false;

  /** `label` names the store in messages. */
  constructor(store: Store, label: string, timeoutMs: number, runtime: Runtime) {
    this.name = newId(runtime).slice(0, 14);
    this.timeoutMs = timeoutMs;
    this.clock = runtime.clock;
    this.connection = new Connection(store, label, timeoutMs, runtime);
    this.bell = new BellKeeper(store, this, runtime);
    this.#store = store;
    this.#runtime = runtime;
  }

  open(key: string): Channel {
    const log = logName(key);
    const follower = this.#busy.get(log) ?? this.#idle.get(log) ?? new Follower(log, this);
    this.#idle.delete(log);
    this.#busy.set(log, follower);
    const channel = follower.openChannel();
    if (this.#isClosed) channel.close(true);
    return channel;
  }

  async probe(): Promise<boolean> {
    if (this.#isClosed) return false;
    return this.connection.exchange(PROBE).then(
      () => true,
      (error) => !isUnreachable(this.connection.failureOf(error)),
    );
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.connection.untilIdle();
    this.bell.close();
    await waitBriefly(this.#runtime, this.#store.close());
  }

  nextNumber(): number {
    return ++this.#lastNumber;
  }

  wentIdle(follower: Follower): void {
    this.#busy.delete(follower.log);
    this.#idle.set(follower.log, follower);
    const [oldest] = this.#idle.keys();
    if (this.#idle.size > MAX_IDLE_FOLLOWERS) this.#idle.delete(oldest as string);
  }

  rang(log: string, lines: string): void {
    if (!this.#isClosed) this.#busy.get(log)?.rang(lines);
  }

  bellChanged(): void {
    if (!this.#isClosed) for (const follower of this.#busy.values()) follower.announce();
  }

  needsBell(): boolean {
    return this.#busy.size > 0;
  }
}
