import type { Clock } from '../../../../src/leasing/clock.ts';
import { KEEP_IDLE_KEY_MS, MAX_DURATION_MS } from '../../../../src/protocol/limits.ts';
import { LockError, messageOf } from '../../../../src/protocol/lock-error.ts';
import { duration } from '../../../../src/protocol/text.ts';
import { speaksTls } from '../ask-port.ts';
import { Recheck } from '../recheck.ts';
import type { Exchange, Store } from '../store.ts';
import { Item, writeStamped } from './item.ts';

/** One server, as `memcache` presents it. */
export interface Server {
  readonly id: string;
  readonly host: string;
  readonly port: number;
  readonly tlsEnabled: boolean;
  readonly socket?: { unref(): void };
  isConnected(): boolean;
  connect(): Promise<void>;
  disconnect(): Promise<void>;
  command(text: string, options?: { isMultiline?: boolean; isStats?: boolean }): Promise<unknown>;
}

/** An item, and the token with which to replace it. */
interface Version {
  item: Item;
  cas: string | undefined;
}

/** A writer cannot see how long the item has left, and must not shorten that. So each asks for the most. */
const KEEP_SECONDS = (MAX_DURATION_MS + KEEP_IDLE_KEY_MS) / 1000;
/** The server counts whole seconds, and may be up to two behind its host. */
const MAX_SKEW_MS = 2500;
const MAX_REMEMBERED_LONG_LOGS = 1024;
const HANDSHAKE_TIMEOUT_MS = 2000;

export class MemcachedStore implements Store {
  readonly #server: Server;
  readonly #isOwn: boolean;
  readonly #clock: Clock;
  readonly #clockCheck: Recheck;
  /** The logs that were overdue for a fold when they were last read. */
  readonly #longLogs = new Set<string>();
  /** Stamps follow the monotonic clock between checks, so that a step of the wall clock cannot reach a log unchecked. */
  #wallOffsetMs = 0;

  constructor(server: Server, isOwn: boolean, clock: Clock) {
    this.#server = server;
    this.#isOwn = isOwn;
    this.#clock = clock;
    this.#clockCheck = new Recheck(clock, () => this.#checkClock());
  }

  exchange({ log, since, entry }: Exchange): Promise<string> {
    const key = `herdlock:${log}`;
    return this.#clockCheck.before(async () => {
      await this.#connect();
      // A fold loses to any append, so on a very busy key it succeeds only because every writer stops to try it.
      if (entry !== null && this.#longLogs.has(log)) await this.#fold(key, await this.#readVersion(key));
      const item = await (entry === null ? this.#read(`get ${key}`) : this.#append(key, entry));
      if (this.#longLogs.size >= MAX_REMEMBERED_LONG_LOGS) this.#longLogs.clear();
      if (item.isOverdue) this.#longLogs.add(log);
      else this.#longLogs.delete(log);
      return item.page(since, this.#nowUs());
    });
  }

  async close(): Promise<void> {
    if (this.#isOwn) await this.#server.disconnect();
  }

  async #append(key: string, entry: string): Promise<Item> {
    const stamped = writeStamped(this.#nowUs(), entry);
    const [, stored, version] = await Promise.all([
      this.#server.command(`add ${key} 0 ${KEEP_SECONDS} 0\r\n`),
      this.#server.command(`append ${key} 0 0 ${stamped.length}\r\n${stamped}`),
      this.#readVersion(key),
    ]);
    await this.#fold(key, version);
    if (stored === 'STORED') return version.item;
    throw new Error(
      "The key's log could not be extended. It was just evicted, or it is as large as an item may be.",
    );
  }

  async #fold(key: string, { item, cas }: Version): Promise<void> {
    if (!cas || !item.needsFold) return;
    const value = item.folded();
    await this.#server.command(`cas ${key} 0 ${KEEP_SECONDS} ${value.length} ${cas}\r\n${value}`);
  }

  /** The token is read before the value, so it can only be too old, and then a swap is refused. */
  async #readVersion(key: string): Promise<Version> {
    const [token, item] = await Promise.all([
      this.#server.command(`mg ${key} c`),
      this.#read(`gat ${KEEP_SECONDS} ${key}`),
    ]);
    return { item, cas: /^(?:HD|OK) c(\d+)/.exec(String(token))?.[1] };
  }

  async #read(command: string): Promise<Item> {
    const values = (await this.#server.command(command, { isMultiline: true })) as string[] | undefined;
    return new Item(values?.[0] ?? '');
  }

  async #connect(): Promise<void> {
    if (this.#server.isConnected()) return;
    await this.#server.connect();
    if (this.#isOwn) this.#server.socket?.unref();
  }

  /** Clients time each other's leases, so one whose clock is fast could take a key that is still held. */
  async #checkClock(): Promise<void> {
    await this.#connect();
    const sentAtMs = this.#clock.wallMs();
    const stats = this.#server.command('stats', { isStats: true });
    const { time } = (await stats.catch((error) => this.#explain(error))) as { time: string };
    const serverMs = Number(time) * 1000 + 500;
    const [aheadMs, behindMs] = [sentAtMs - serverMs, serverMs - this.#clock.wallMs()];
    if (Math.max(aheadMs, behindMs) > MAX_SKEW_MS) {
      const gap = aheadMs > 0 ? `${duration(aheadMs)} ahead of` : `${duration(behindMs)} behind`;
      throw new LockError(
        'invalid',
        `This host's clock is ${gap} the server's, and locks in Memcached rely on it. Set both, then restart Memcached if its own was wrong.`,
      );
    }
    this.#wallOffsetMs = this.#clock.wallMs() - this.#clock.nowMs();
  }

  /** A server that demands TLS hangs up on plain text without a word, just as one does that is going down. */
  async #explain(error: unknown): Promise<never> {
    const { host, port, tlsEnabled } = this.#server;
    if (tlsEnabled || /timeout/.test(messageOf(error))) throw error;
    if (!(await speaksTls(host, port, this.#clock, HANDSHAKE_TIMEOUT_MS))) throw error;
    throw new LockError(
      'invalid',
      'The server demands TLS. Use memcaches:// in the URL, or "tls" in your client.',
    );
  }

  #nowUs(): number {
    return Math.round((this.#wallOffsetMs + this.#clock.nowMs()) * 1000);
  }
}
