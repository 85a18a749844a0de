import type { LockError } from '../../../../src/protocol/lock-error.ts';
import { codeOf, oneAtATime } from '../driver.ts';
import { inBatches, LOGS_AT_ONCE } from '../list.ts';
import type { Compaction, Exchange, Shortening, Store, WakeUpConnection, WakeUpEvents } from '../store.ts';
import { explained, faultOf, isMissing } from './faults.ts';
import { checkOnlyWriter, checkWritable, findTables, install } from './install.ts';
import {
  borrow,
  type Connection,
  databaseOf,
  discard,
  isExhausted,
  type Mysql2Pool,
  onNewConnection,
  quoted,
  type Results,
  run,
  siblingOf,
} from './pools.ts';
import { SWEEP_BATCH, VERSION } from './schema.ts';

/** It fails inside a transaction, and leaves that open. */
const REFUSE_TRANSACTION = 'SET TRANSACTION READ WRITE';

function textOf(rows: unknown[][] = []): string {
  return rows.flat().join('\n');
}

export interface MysqlSettings {
  pool: Mysql2Pool;
  /** The database that a URL named. Without it, the pool is the user's. */
  database: string | undefined;
  giveUpMs: number;
  report(error: LockError): void;
}

export class MysqlStore implements Store {
  readonly faultOf = faultOf;
  readonly #pool: Mysql2Pool;
  readonly #isOwn: boolean;
  readonly #giveUpMs: number;
  readonly #database: () => Promise<string>;
  readonly #install: () => Promise<void>;
  /** Which procedures to call. It is lower if the database has only older ones, and this user may not add any. */
  #version = VERSION;
  /** The wake-up connection's idle connection, which also takes queries while the pool has none to give. */
  #spare: Connection | undefined;
  #isOnlyWriter = false;

  constructor({ pool, database, giveUpMs, report }: MysqlSettings) {
    this.#pool = pool;
    this.#isOwn = database !== undefined;
    this.#giveUpMs = giveUpMs;
    this.#database = oneAtATime(async () => database ?? databaseOf(pool, giveUpMs));
    // Making a table would commit any transaction that the application has left on a connection of the pool.
    this.#install = oneAtATime(async () => {
      const name = await this.#database();
      this.#version = await onNewConnection(pool, (connection) => install(connection, name, report));
    });
  }

  async exchange({ log, since, entry, ask, notify, keepMs }: Exchange): Promise<string> {
    // The stored procedures call a wake-up connection a bell.
    const wakeUps = notify.map(({ wakeUp, since }) => ({ bell: wakeUp, since }));
    const values = [log, String(since), entry, JSON.stringify(ask), JSON.stringify(wakeUps), String(keepMs)];
    const send = (version: number) => this.#call('exchange', version, values);
    try {
      // A read makes nothing, since the tables would be set up for whoever happened to look first.
      const [head, entries] = await this.#orIfMissing(send, entry === null ? () => send(1) : undefined);
      return `${textOf(head)}\n${textOf(entries)}`;
    } catch (error) {
      if (entry !== null || !isMissing(error)) throw error;
      return `[${await this.probe()},true,[]]`;
    }
  }

  probe(): Promise<string> {
    return this.#onConnection((connection) => checkWritable(connection, this.#giveUpMs));
  }

  compact({ log, position, snapshot, dropBefore }: Compaction): Promise<unknown> {
    return this.#call('compact', this.#version, [log, String(position), snapshot, String(dropBefore)]);
  }

  shorten({ log, position, untilMs }: Shortening): Promise<unknown> {
    return this.#call('shorten', VERSION, [log, String(position), String(untilMs)]);
  }

  async sweep(): Promise<boolean> {
    const [swept] = await this.#call('sweep', this.#version, []);
    return Number(textOf(swept)) === SWEEP_BATCH;
  }

  async *logs(): AsyncIterable<string[]> {
    const database = await this.#database();
    const place = await onNewConnection(this.#pool, (connection) => findTables(connection, database));
    const sql = `SELECT log FROM ${place}.herdlock_logs WHERE log > ? ORDER BY log LIMIT ${LOGS_AT_ONCE}`;
    yield* inBatches((after) =>
      this.#onConnection((connection) => run(connection, this.#giveUpMs, sql, [after])).then(
        (rows) => rows.map(String),
        (error) => (isMissing(error) ? [] : Promise.reject(error)),
      ),
    );
  }

  /** One connection holds the wake-up connection's name as a lock. The other waits for that lock, until another client interrupts it. */
  async openWakeUp(name: string, events: WakeUpEvents): Promise<WakeUpConnection> {
    const pool = siblingOf(this.#pool);
    const connections: Connection[] = [];
    const close = () => {
      if (this.#spare === connections[0]) this.#spare = undefined;
      for (const connection of connections.splice(0)) discard(connection);
    };
    try {
      for (const lock of [name, `${name}.listener`]) {
        const connection = await borrow(pool);
        connections.push(connection);
        connection.stream.unref();
        connection.on('error', events.closed);
        connection.on('end', events.closed);
        // A holder renews on the first when it can get no other, so a short `wait_timeout` must not close it.
        await run(connection, this.#giveUpMs, 'SET autocommit = 1, wait_timeout = 28800');
        await run(connection, this.#giveUpMs, 'DO GET_LOCK(?, 0)', [lock]);
      }
    } catch (error) {
      close();
      throw error;
    }
    this.#spare = connections[0];
    this.#listen(connections[1] as Connection, name, events).catch(events.closed);
    return { close };
  }

  async close(): Promise<void> {
    if (this.#isOwn) await new Promise<void>((resolve) => this.#pool.end(resolve));
  }

  /** It ends only by failing, as it does once its connection is closed. */
  async #listen(connection: Connection, wakeUp: string, { notified }: WakeUpEvents): Promise<never> {
    let heard = ['0', ''];
    // The driver's timer would keep the process alive, so there is none. Heartbeats find a silent wake-up connection.
    const wait = async (version: number) =>
      run(connection, 0, await this.#statement('wait', version, 3), [wakeUp, ...heard]);
    for (;;) {
      try {
        const results = await this.#orIfMissing(wait);
        const [log = '', rungAt = '0'] = results[0]?.[0]?.map(String) ?? [];
        heard = [rungAt, log];
        if (log) notified(log, textOf(results[1]));
      } catch (error) {
        if (codeOf(error) !== 'ER_QUERY_INTERRUPTED') throw error;
      }
    }
  }

  /** Calls a procedure. If it or its tables are missing, this makes them and calls again, or else does `instead`. */
  async #orIfMissing(
    send: (version: number) => Promise<Results>,
    instead?: () => Promise<Results>,
  ): Promise<Results> {
    try {
      return await send(this.#version);
    } catch (error) {
      // A user with rights to single procedures is not told that another is missing.
      if (!isMissing(error) && codeOf(error) !== 'ER_PROCACCESS_DENIED_ERROR') throw error;
    }
    if (instead) return instead();
    await this.#install();
    return send(this.#version);
  }

  /** The name is in full, because a connection of the user's pool may have moved to another database. */
  async #statement(procedure: string, version: number, valueCount: number): Promise<string> {
    const marks = Array(valueCount).fill('?').join(', ');
    return `CALL ${quoted(await this.#database())}.herdlock_${procedure}_${version}(${marks})`;
  }

  async #call(procedure: string, version: number, values: unknown[]): Promise<Results> {
    const sql = await this.#statement(procedure, version, values.length).catch((error) => {
      throw explained(error);
    });
    return this.#onConnection(async (connection) => {
      // The first procedures do not make these checks themselves.
      if (version === 1) {
        if (!this.#isOwn) await run(connection, this.#giveUpMs, REFUSE_TRANSACTION);
        await checkWritable(connection, this.#giveUpMs);
      }
      return run(connection, this.#giveUpMs, sql, values);
    });
  }

  async #onConnection<T>(work: (connection: Connection) => Promise<T>): Promise<T> {
    let borrowed: Connection | undefined;
    try {
      // A pool of our own is only ever busy with our own short queries.
      if (!this.#spare || this.#isOwn || !isExhausted(this.#pool)) {
        // The server may take no more connections, and a holder must still renew.
        borrowed = await borrow(this.#pool).catch((error) =>
          this.#spare ? undefined : Promise.reject(error),
        );
      }
      const connection = borrowed ?? (this.#spare as Connection);
      if (!this.#isOnlyWriter) await checkOnlyWriter(connection, this.#giveUpMs);
      this.#isOnlyWriter = true;
      return await work(connection);
    } catch (error) {
      if (borrowed && (await this.#isSpent(borrowed, error))) discard(borrowed);
      throw explained(error);
    } finally {
      borrowed?.release();
    }
  }

  /** Whether a connection is stuck for good, or leads to a server that a failover may have made a replica. */
  async #isSpent(connection: Connection, error: unknown): Promise<boolean> {
    if (faultOf(error) !== 'read_only') return codeOf(error) === 'PROTOCOL_SEQUENCE_TIMEOUT';
    // Closing it would end a transaction of the application's.
    const refusal = await run(connection, this.#giveUpMs, REFUSE_TRANSACTION).catch(codeOf);
    return refusal !== 'ER_CANT_CHANGE_TX_CHARACTERISTICS';
  }
}
