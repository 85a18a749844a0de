import { createHash } from 'node:crypto';
import { type Cancel, type Clock, newId, type Runtime } from '../../../src/leasing/runtime.ts';
import type { Channel, Transport } from '../../../src/leasing/transport.ts';
import { Follower, type FollowerContext } from './log-client.ts';
import { Connection, type Destination } from './stores.ts';
import { BellKeeper, type BellOwner } from './wake-up-keeper.ts';

/** A key that is used again soon needs only the lines since its last use. */
const MAX_IDLE_FOLLOWERS = 256;
/** A client that has been idle for this long closes its connections, so that a serverless database can sleep. */
const REST_AFTER_MS = 30_000;

/** A store sees only this digest, so no key is too long for it, or means anything to its query language. */
export function logName(key: string): string {
  return createHash('sha256').update(key).digest('base64url').slice(0, 32);
}

function sessionName(runtime: Runtime): string {
  return newId(runtime).slice(0, 14);
}

/** One client's presence in a store, under a random name. */
export class Session implements Transport, FollowerContext, BellOwner {
  name: string;
  readonly timeoutMs: number;
  readonly clock: Clock;
  readonly connection: Connection;
  bell: BellKeeper;
  readonly #runtime: Runtime;
  readonly #busy = new Map<string, Follower>();
  /** In the order of their last use. */
  readonly #idle = new Map<string, Follower>();
  #lastNumber = 0;
  #isClosed = false;
  #usedAtMs = 0;
  #cancelRest: Cancel | undefined;

  constructor(destination: Destination, runtime: Runtime) {
    this.name = sessionName(runtime);
    this.#runtime = runtime;
    this.timeoutMs = destination.timeoutMs;
    this.clock = runtime.clock;
    this.connection = new Connection(destination, runtime, () => this.bell.replace());
    this.bell = new BellKeeper(this, runtime);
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
    return !this.#isClosed && this.connection.probe().finally(() => this.#noteUse());
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#cancelRest?.();
    await this.connection.untilIdle();
    this.bell.close();
    await this.connection.close();
  }

  nextNumber(): number {
    return ++this.#lastNumber;
  }

  wentIdle(follower: Follower): void {
    this.#busy.delete(follower.log);
    this.#idle.set(follower.log, follower);
    const [oldest] = this.#idle.keys();
    if (this.#idle.size > MAX_IDLE_FOLLOWERS) this.#idle.delete(oldest as string);
    this.#noteUse();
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

  #noteUse(): void {
    this.#usedAtMs = this.clock.nowMs();
    if (!this.#isClosed) this.#cancelRest ??= this.clock.after(REST_AFTER_MS, () => this.#restIfIdle());
  }

  #restIfIdle(): void {
    this.#cancelRest = undefined;
    if (this.#busy.size > 0) return;
    const leftMs = this.#usedAtMs + REST_AFTER_MS - this.clock.nowMs();
    if (leftMs > 0) {
      this.#cancelRest = this.clock.after(leftMs, () => this.#restIfIdle());
      return;
    }
    // The client comes back as a new session, so that the death of this one says nothing about it.
    this.bell.close();
    this.connection.rest();
    this.name = sessionName(this.#runtime);
    this.bell = new BellKeeper(this, this.#runtime);
  }
}
