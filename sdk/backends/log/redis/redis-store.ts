import type { Clock } from '../../../../src/leasing/clock.ts';
import { LockError, messageOf } from '../../../../src/protocol/lock-error.ts';
import { ignore } from '../driver.ts';
import { LOGS_AT_ONCE } from '../list.ts';
import { Recheck } from '../recheck.ts';
import {
  type Compaction,
  type Exchange,
  type LastingFault,
  Postponed,
  type Shortening,
  type Store,
  type WakeUpConnection,
  type WakeUpEvents,
} from '../store.ts';
import type { Client } from './clients.ts';
import { checkDurable } from './durable.ts';
import { EVERYONE, INDEX, RECONNECT_MS } from './forgetting.ts';
import { COMPACT, FLAGS, PROBE, READ, type Script, SHORTEN, type UnusualReply, WRITE } from './scripts.ts';
import type { Source } from './sources.ts';

const FAULTS: [RegExp, LastingFault][] = [
  [/READONLY|^MASTERDOWN/, 'read_only'],
  [/^(NOAUTH|WRONGPASS)|invalid password|without any password configured/, 'unauthorized'],
  [/^NOPERM|ACL failure|user executing the script/, 'forbidden'],
  [/max number of clients/, 'queue_full'],
  [/WRONGTYPE|DB index is out of range|SELECT is not allowed|unknown command|^DENIED/, 'invalid'],
];

const IS_A_CLUSTER =
  'This is one node of a cluster. Pass redis({ client }) a Cluster from ioredis, or a createCluster() from redis.';

export interface RedisSettings {
  /** Goes before each key, after any prefix of the driver's. */
  prefix: string;
  isDurable: boolean;
  giveUpMs: number;
  clock: Clock;
  report(error: LockError): void;
}

export class RedisStore implements Store {
  readonly reopenWithinMs = RECONNECT_MS;
  readonly #source: Source;
  readonly #settings: RedisSettings;
  readonly #durability: Recheck | undefined;
  readonly #openingWakeUps = new Set<Client>();
  #wakeUp: { name: string; closed(): void } | undefined;
  #hasWritten = false;
  /** Whether the server has ever seen this client's wake-up connection. Behind some proxies, it sees none. */
  #countsWakeUps = false;
  /** Whether the server has turned out to keep its keys in slots, so that a script cannot reach the index. */
  #hasSlots = false;
  #isClosed = false;

  constructor(source: Source, settings: RedisSettings) {
    this.#source = source;
    this.#settings = settings;
    if (settings.isDurable) this.#durability = new Recheck(settings.clock, () => this.#use(checkDurable));
  }

  exchange(exchange: Exchange): Promise<string> {
    const send = () =>
      this.#use((client) =>
        exchange.entry === null ? this.#read(client, exchange) : this.#write(client, exchange),
      );
    return this.#durability?.before(send) ?? send();
  }

  probe(): Promise<unknown> {
    return this.#use((client) => run(client, PROBE, [this.#key('probe')], []));
  }

  compact({ log, position, snapshot, dropBefore }: Compaction): Promise<unknown> {
    return this.#use((client) =>
      run(client, COMPACT, [this.#key(log)], [String(position), snapshot, String(dropBefore)]),
    );
  }

  shorten({ log, position, untilMs }: Shortening): Promise<unknown> {
    return this.#use((client) =>
      run(client, SHORTEN, this.#logAndIndex(client, log), [log, String(position), String(untilMs)]),
    );
  }

  /** It scans one server, which is all that a URL can name. */
  async *logs(): AsyncIterable<string[]> {
    const start = this.#key('');
    const pattern = start.replace(/[*?[\]\\]/g, '\\$&') + '[-A-Za-z0-9_]'.repeat(32);
    let cursor = '0';
    do {
      const scan = (client: Client) =>
        client.send('SCAN', cursor, 'MATCH', pattern, 'COUNT', `${LOGS_AT_ONCE}`);
      const [next, keys] = (await this.#use(scan)) as [string, string[]];
      yield keys.map((key) => key.slice(start.length));
      cursor = next;
    } while (cursor !== '0');
  }

  async openWakeUp(name: string, events: WakeUpEvents): Promise<WakeUpConnection | undefined> {
    try {
      return await this.#use((client) => this.#subscribe(client, name, events));
    } catch (error) {
      if (this.faultOf(error) !== 'forbidden') throw error;
      const problem =
        'This Redis user may not subscribe to herdlock-*, so it polls, and is not told if Redis forgets a lease.';
      this.#settings.report(new LockError('forbidden', problem, { cause: error }));
      return undefined;
    }
  }

  faultOf(error: unknown): LastingFault | undefined {
    return FAULTS.find(([sign]) => sign.test(messageOf(error)))?.[1];
  }

  isDamage(error: unknown): boolean {
    return /WRONGTYPE/.test(messageOf(error));
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#source.drop();
    for (const client of this.#openingWakeUps) client.close();
  }

  #key(name: string): string {
    return `${this.#settings.prefix}herdlock:${name}`;
  }

  /** The index is left out where a script cannot reach it. */
  #logAndIndex(client: Client, log: string): string[] {
    return client.isCluster || this.#hasSlots ? [this.#key(log)] : [this.#key(log), this.#key(INDEX)];
  }

  async #read(client: Client, exchange: Exchange): Promise<string> {
    return String(await run(client, READ, [this.#key(exchange.log)], exchangeValues(client, exchange)));
  }

  async #write(client: Client, exchange: Exchange): Promise<string> {
    const { log, entry, keepMs, keepLeasesMs = keepMs, acquires } = exchange;
    const wakeUp = this.#wakeUp;
    const keys = this.#logAndIndex(client, log);
    const values = [
      ...exchangeValues(client, exchange),
      entry as string,
      String(keepMs),
      wakeUp?.name ?? '',
      String(keepLeasesMs),
    ];
    const flags = (acquires ? FLAGS.acquires : '') + (this.#hasWritten ? '' : FLAGS.isFirstWrite);
    let reply: unknown;
    try {
      reply = await run(client, WRITE, keys, [...values, flags], [...values, flags + FLAGS.isNewScript]);
    } catch (error) {
      if (keys.length === 1 || !/CROSSSLOT/.test(messageOf(error))) throw error;
      // One address does for a cluster that has one shard, or that hides its shards behind a proxy.
      const shards = /cluster_size:(\d+)/.exec(String(await client.send('CLUSTER', 'INFO').catch(ignore)));
      if (Number(shards?.[1]) > 1) throw new LockError('invalid', IS_A_CLUSTER);
      this.#hasSlots = true;
      return this.#write(client, exchange);
    }
    const [page, quietMs, isWakeUpElsewhere] = Array.isArray(reply) ? (reply as UnusualReply) : [reply, 0, 0];
    if (wakeUp && !Number(isWakeUpElsewhere)) this.#countsWakeUps = true;
    else if (this.#countsWakeUps) wakeUp?.closed();
    if (Number(quietMs)) throw new Postponed(String(page), Number(quietMs));
    this.#hasWritten = true;
    return String(page);
  }

  async #subscribe(client: Client, name: string, events: WakeUpEvents): Promise<WakeUpConnection> {
    // A cluster knows its nodes only once it is connected.
    if (client.isCluster) await client.send('PING');
    const copy = client.copy();
    const close = () => {
      if (this.#wakeUp?.name === name) this.#wakeUp = undefined;
      copy.close();
    };
    const heard = (message: string) =>
      message === '' ? events.forgot() : events.notified(message.slice(0, 32), message.slice(32));
    const cancel = this.#settings.clock.after(this.#settings.giveUpMs, close);
    this.#openingWakeUps.add(copy);
    try {
      await copy.connect(events.closed);
      await copy.subscribe([name, EVERYONE], heard);
    } catch (error) {
      close();
      throw error;
    } finally {
      cancel();
      this.#openingWakeUps.delete(copy);
    }
    this.#wakeUp = { name, closed: events.closed };
    return { close };
  }

  /** Drops a connection that has gone silent, and both if they lead to a server that a failover has made a replica. */
  async #use<T>(call: (client: Client) => Promise<T>): Promise<T> {
    if (this.#isClosed) throw new Error('The connection is closed.');
    const cancel = this.#settings.clock.after(this.#settings.giveUpMs, () => this.#source.drop());
    try {
      return await this.#source.use(call);
    } catch (error) {
      const isMoved = messageOf(error).startsWith('MOVED');
      if (isMoved || this.faultOf(error) === 'read_only') {
        this.#source.drop();
        this.#wakeUp?.closed();
      }
      // A cluster with one shard says MOVED after a failover, too.
      throw isMoved && !this.#hasWritten ? new LockError('invalid', IS_A_CLUSTER) : error;
    } finally {
      cancel();
    }
  }
}

function exchangeValues({ isCluster }: Client, { log, since, ask, notify }: Exchange): string[] {
  const listed = (items: unknown[]) => (items.length > 0 ? JSON.stringify(items) : '');
  // A node of a cluster counts only its own subscribers, and would take the others for dead.
  const asks = listed(isCluster ? [] : ask);
  return [log, String(since), asks, listed(notify.map((each) => [each.wakeUp, String(each.since)]))];
}

/** `valuesIfNew` are sent if the server does not know the script. */
async function run(
  client: Client,
  script: Script,
  keys: string[],
  values: string[],
  valuesIfNew = values,
): Promise<unknown> {
  try {
    return await client.run('evalsha', script.sha, keys, values);
  } catch (error) {
    if (!messageOf(error).startsWith('NOSCRIPT')) throw error;
    return client.run('eval', script.source, keys, valuesIfNew);
  }
}
