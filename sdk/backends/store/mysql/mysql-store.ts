import { LockError, messageOf } from '../../../../src/protocol/lock-error.ts';
import { codeOf, oneAtATime } from '../driver.ts';
import type { Bell, BellEvents, Compaction, Exchange, LastingFault, Store } from '../store.ts';
import {
  borrow,
  type Connection,
  discard,
  isExhausted,
  type Pool,
  type Results,
  run,
  siblingOf,
} from './pools.ts';
import { SWEEP_BATCH, schema } from './schema.ts';

const MISSING_PROCEDURE_OR_TABLE = ['ER_SP_DOES_NOT_EXIST', 'ER_NO_SUCH_TABLE'];
/** Making the tables takes several writes to disk, and is not cut short when the call that began it gives up. */
const CREATE_TIMEOUT_MS = 60_000;

const FAULTS: Record<string, LastingFault> = {
  ER_ACCESS_DENIED_ERROR: 'unauthorized',
  ER_ACCESS_DENIED_NO_PASSWORD_ERROR: 'unauthorized',
  ER_DBACCESS_DENIED_ERROR: 'forbidden',
  ER_TABLEACCESS_DENIED_ERROR: 'forbidden',
  ER_PROCACCESS_DENIED_ERROR: 'forbidden',
  AUTH_SWITCH_PLUGIN_ERROR: 'invalid',
  PUBLIC_KEY_RETRIEVAL_NOT_ALLOWED: 'invalid',
  MYSQL_CLEAR_PASSWORD_NOT_ENABLED: 'invalid',
  ER_NOT_SUPPORTED_AUTH_MODE: 'invalid',
  ER_SECURE_TRANSPORT_REQUIRED: 'invalid',
  HANDSHAKE_NO_SSL_SUPPORT: 'invalid',
  ER_BAD_DB_ERROR: 'invalid',
  ER_NO_DB_ERROR: 'invalid',
  ER_PARSE_ERROR: 'invalid',
  ER_BINLOG_STMT_MODE_AND_ROW_ENGINE: 'invalid',
};

function textOf(rows: unknown[][] = []): string {
  return rows.flat().join('\n');
}

export class MysqlStore implements Store {
  readonly #pool: Pool;
  readonly #isOwn: boolean;
  readonly #giveUpMs: number;
  /** The bell's idle connection, which also takes queries while the pool has none to spare. */
  #spare: Connection | undefined;
  readonly #create = oneAtATime(async () => {
    for (const statement of schema)
      await this.#call(statement, undefined, CREATE_TIMEOUT_MS).catch(explainRefusal);
  });

  constructor(pool: Pool, isOwn: boolean, giveUpMs: number) {
    this.#pool = pool;
    this.#isOwn = isOwn;
    this.#giveUpMs = giveUpMs;
  }

  async exchange({ log, since, entry, ask, ring, keepMs }: Exchange): Promise<string> {
    const values = [log, String(since), entry, JSON.stringify(ask), JSON.stringify(ring), String(keepMs)];
    const send = () => this.#call('CALL herdlock_exchange_1(?, ?, ?, ?, ?, ?)', values);
    const [head, lines] = await send().catch(async (error) => {
      if (!MISSING_PROCEDURE_OR_TABLE.includes(codeOf(error))) throw error;
      await this.#create();
      return send();
    });
    return `${textOf(head)}\n${textOf(lines)}`;
  }

  compact({ log, position, snapshot, dropBefore }: Compaction): Promise<unknown> {
    return this.#call('CALL herdlock_compact_1(?, ?, ?, ?)', [
      log,
      String(position),
      snapshot,
      String(dropBefore),
    ]);
  }

  async sweep(): Promise<boolean> {
    const [swept] = await this.#call('CALL herdlock_sweep_1()');
    return Number(textOf(swept)) === SWEEP_BATCH;
  }

  /** One connection holds the bell's name as a lock. The other waits for that lock, until a ringer interrupts it. */
  async openBell(name: string, events: BellEvents): Promise<Bell> {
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
        await run(connection, this.#giveUpMs, 'SET autocommit = 1');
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

  faultOf(error: unknown): LastingFault | undefined {
    return FAULTS[codeOf(error)];
  }

  async close(): Promise<void> {
    if (this.#isOwn) await new Promise<void>((resolve) => this.#pool.end(resolve));
  }

  /** It ends only by failing, as it does once its connection is closed. */
  async #listen(connection: Connection, bell: string, { rang }: BellEvents): Promise<never> {
    let heard = ['0', ''];
    for (;;) {
      try {
        // The driver's timer would keep the process alive, so there is none. Heartbeats find a silent bell.
        const results = await run(connection, 0, 'CALL herdlock_wait_1(?, ?, ?)', [bell, ...heard]);
        const [log = '', rungAt = '0'] = results[0]?.[0]?.map(String) ?? [];
        heard = [rungAt, log];
        if (log) rang(log, textOf(results[1]));
      } catch (error) {
        if (MISSING_PROCEDURE_OR_TABLE.includes(codeOf(error))) await this.#create();
        else if (codeOf(error) !== 'ER_QUERY_INTERRUPTED') throw error;
      }
    }
  }

  async #call(sql: string, values?: unknown[], timeoutMs = this.#giveUpMs): Promise<Results> {
    // A pool of our own is only ever busy with our own short queries.
    if (this.#spare && !this.#isOwn && isExhausted(this.#pool))
      return run(this.#spare, timeoutMs, sql, values);
    const connection = await borrow(this.#pool);
    try {
      return await run(connection, timeoutMs, sql, values);
    } catch (error) {
      // The first is stuck for good. The second leads to a server that a failover has made a replica.
      if (['PROTOCOL_SEQUENCE_TIMEOUT', 'ER_OPTION_PREVENTS_STATEMENT'].includes(codeOf(error)))
        discard(connection);
      throw error;
    } finally {
      connection.release();
    }
  }
}

function explainRefusal(error: unknown): void {
  if (codeOf(error) === 'ER_SP_ALREADY_EXISTS') return;
  if (FAULTS[codeOf(error)] !== 'forbidden') throw error;
  throw new LockError(
    'invalid',
    `Cannot make Herdlock's tables: ${messageOf(error)}. Have their owner run "schema", from herdlock/mysql.`,
  );
}
