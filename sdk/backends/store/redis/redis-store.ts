import type { Clock } from '../../../../src/leasing/runtime.ts';
import { LockError, messageOf } from '../../../../src/protocol/lock-error.ts';
import { Recheck } from '../recheck.ts';
import type { Bell, BellEvents, Compaction, Exchange, LastingFault, Store } from '../store.ts';
import type { Commands, Source } from './clients.ts';
import { COMPACT, EXCHANGE, type Script } from './scripts.ts';

/** What a server needs if it is never to forget a grant. */
const DURABLE_SETTINGS = { 'maxmemory-policy': 'noeviction', appendonly: 'yes', appendfsync: 'always' };

const FAULTS: [RegExp, LastingFault][] = [
  [/^(NOAUTH|WRONGPASS)|invalid password|without any password configured/, 'unauthorized'],
  [/^NOPERM|ACL failure|user executing the script/, 'forbidden'],
  [/WRONGTYPE|^MOVED|DB index is out of range|unknown command/, 'invalid'],
];

export class RedisStore implements Store {
  readonly #source: Source;
  readonly #giveUpMs: number;
  readonly #clock: Clock;
  readonly #durability: Recheck | undefined;

  constructor(source: Source, isDurable: boolean, giveUpMs: number, clock: Clock) {
    this.#source = source;
    this.#giveUpMs = giveUpMs;
    this.#clock = clock;
    this.#durability = isDurable ? new Recheck(clock, () => this.#use(checkDurable)) : undefined;
  }

  async exchange({ log, since, entry, ask, ring, keepMs }: Exchange): Promise<string> {
    const rings = JSON.stringify(ring.map((each) => [each.bell, String(each.since)]));
    const send = () =>
      this.#use((commands) => {
        // A node of a cluster counts only its own subscribers, and would take the others for dead.
        const asks = JSON.stringify(commands.isCluster ? [] : ask);
        return run(commands, EXCHANGE, log, [log, String(since), entry ?? '', String(keepMs), asks, rings]);
      });
    return String(await (this.#durability?.before(send) ?? send()));
  }

  compact({ log, position, snapshot, dropBefore }: Compaction): Promise<unknown> {
    return this.#use((commands) =>
      run(commands, COMPACT, log, [String(position), snapshot, String(dropBefore)]),
    );
  }

  async openBell(name: string, { rang, closed }: BellEvents): Promise<Bell | undefined> {
    const heard = (message: string) => rang(message.slice(0, 32), message.slice(32));
    try {
      return await this.#use((commands) => commands.subscribe(name, { heard, closed }));
    } catch (error) {
      if (this.faultOf(error) === 'forbidden') return undefined;
      throw error;
    }
  }

  faultOf(error: unknown): LastingFault | undefined {
    return FAULTS.find(([sign]) => sign.test(messageOf(error)))?.[1];
  }

  async close(): Promise<void> {
    this.#source.drop();
  }

  /** Drops a connection that has gone silent, or that leads to a server that a failover has made a replica. */
  async #use<T>(call: (commands: Commands) => Promise<T>): Promise<T> {
    const cancel = this.#clock.after(this.#giveUpMs, this.#source.drop);
    try {
      return await call(await this.#source.commands());
    } catch (error) {
      if (/READONLY/.test(messageOf(error))) this.#source.drop();
      throw error;
    } finally {
      cancel();
    }
  }
}

async function run(commands: Commands, script: Script, log: string, values: string[]): Promise<unknown> {
  const key = `herdlock:${log}`;
  try {
    return await commands.run('evalsha', script.sha, key, values);
  } catch (error) {
    if (!messageOf(error).startsWith('NOSCRIPT')) throw error;
    return commands.run('eval', script.source, key, values);
  }
}

async function checkDurable(commands: Commands): Promise<void> {
  for (const [name, wanted] of Object.entries(DURABLE_SETTINGS)) {
    const reply = await commands.send('CONFIG', 'GET', name).catch((error) => {
      // Hosted servers often hide their settings. Then the user's word is all that there is.
      if (/^(NOPERM|ERR)/.test(messageOf(error))) return [];
      throw error;
    });
    // The reply is a list in one version of the protocol, and a map in the other.
    const found = Object.values(reply as object).at(-1);
    if (found !== undefined && String(found) !== wanted) {
      throw new LockError(
        'invalid',
        `durable needs "${name} ${wanted}", and this server has "${name} ${found}".`,
      );
    }
  }
}
