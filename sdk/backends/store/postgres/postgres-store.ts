import { LockError, messageOf } from '../../../../src/protocol/lock-error.ts';
import { codeOf, ignore, oneAtATime } from '../driver.ts';
import type { Bell, BellEvents, Compaction, Exchange, LastingFault, Store } from '../store.ts';
import { SWEEP_BATCH, schema } from './schema.ts';

interface Queryable {
  query(query: object): Promise<{ rows: unknown[][] }>;
}

/** The parts of `pg` that are used here. */
export interface Pool extends Queryable {
  Client: new (options: object) => Client;
  options: { max: number; onConnect?(client: Client): unknown };
  totalCount: number;
  idleCount: number;
  on(event: 'error', listener: () => void): unknown;
  emit(event: 'connect', client: Client): unknown;
  end(): Promise<void>;
}

interface Client extends Queryable {
  processID: number | null;
  connect(): Promise<unknown>;
  on(event: 'error' | 'end', listener: () => void): unknown;
  on(event: 'notification', listener: (notification: { payload: string }) => void): unknown;
  unref?(): void;
  end(): Promise<void>;
}

export interface Pools {
  main: Pool;
  /** Its settings are those of the bell's connection. */
  listen: Pool;
  /** The pools that were made from a URL. */
  own: Pool[];
}

/** Sessions that make one table at the same time fail, in spite of IF NOT EXISTS. */
const CREATE = `SELECT pg_advisory_xact_lock(hashtextextended('herdlock-schema', 0)); ${schema}`;
const MISSING_ROUTINE_OR_TABLE = ['42883', '42P01'];

/** By SQLSTATE, or its class. */
const FAULTS: Record<string, LastingFault> = {
  '28': 'unauthorized',
  '42501': 'forbidden',
  '3D': 'invalid',
  '3F': 'invalid',
  '42': 'invalid',
};

export class PostgresStore implements Store {
  readonly #pools: Pools;
  readonly #giveUpMs: number;
  /** The bell's connection, which also takes queries while the pool has none to spare. */
  #spare: { client: Client; lastQuery: Promise<unknown> } | undefined;
  readonly #create = oneAtATime(() => this.#query(CREATE).catch(explainRefusal));

  constructor(pools: Pools, giveUpMs: number) {
    this.#pools = pools;
    this.#giveUpMs = giveUpMs;
  }

  async exchange({ log, since, entry, ask, ring, keepMs }: Exchange): Promise<string> {
    const text = 'CALL herdlock_exchange_1($1, $2, $3, $4, $5, $6, $7, NULL)';
    const values = [
      log,
      since,
      entry,
      ask,
      ring.map(({ bell }) => bell),
      ring.map((each) => each.since),
      keepMs,
    ];
    try {
      return String(await this.#query(text, values));
    } catch (error) {
      if (!MISSING_ROUTINE_OR_TABLE.includes(codeOf(error))) throw error;
      await this.#create();
      return String(await this.#query(text, values));
    }
  }

  compact({ log, position, snapshot, dropBefore }: Compaction): Promise<unknown> {
    return this.#query('CALL herdlock_compact_1($1, $2, $3, $4)', [log, position, snapshot, dropBefore]);
  }

  async sweep(): Promise<boolean> {
    return Number(await this.#query('CALL herdlock_sweep_1(NULL)')) === SWEEP_BATCH;
  }

  /** The connection is not one of the pool's, so it neither takes a place there nor holds up `pool.end()`. */
  async openBell(name: string, events: BellEvents): Promise<Bell | undefined> {
    const { main, listen } = this.#pools;
    // The pool hides its password from a spread, so the copy is made of descriptors.
    const options = Object.defineProperties({}, Object.getOwnPropertyDescriptors(listen.options));
    const client = new listen.Client(
      Object.assign(options, { connectionTimeoutMillis: this.#giveUpMs, keepAlive: true }),
    );
    const close = () => {
      if (this.#spare?.client === client) this.#spare = undefined;
      client.end().catch(ignore);
    };
    client.on('error', events.closed);
    client.on('end', events.closed);
    client.on('notification', ({ payload }) => events.rang(payload.slice(0, 32), payload.slice(32)));
    try {
      await client.connect();
      client.unref?.();
      // A pooler makes up a process id. Behind one, notifications go astray and the lock would outlive us.
      if (Number(await this.#ask(client, 'SELECT pg_backend_pid()')) !== client.processID)
        return void close();
      // These may set the search path. A spare connection with another would grant from other tables.
      await listen.options.onConnect?.(client);
      listen.emit('connect', client);
      await this.#ask(client, 'SELECT pg_advisory_lock(hashtextextended($1, 0))', [name]);
      await this.#ask(client, `LISTEN "${name}"`);
      if (listen === main) this.#spare = { client, lastQuery: Promise.resolve() };
      // From another database, this bell would look dead.
      else if (
        await this.#ask(main, 'SELECT 1 WHERE pg_try_advisory_xact_lock_shared(hashtextextended($1, 0))', [
          name,
        ])
      ) {
        return void close();
      }
      return { close };
    } catch (error) {
      close();
      throw error;
    }
  }

  faultOf(error: unknown): LastingFault | undefined {
    // The driver finds a missing password by itself, and PgBouncer has one code for all of its errors.
    if (/^SASL|(password|SASL) authentication failed/.test(messageOf(error))) return 'unauthorized';
    if (/^no such database|does not support SSL/.test(messageOf(error))) return 'invalid';
    return FAULTS[codeOf(error)] ?? FAULTS[codeOf(error).slice(0, 2)];
  }

  close(): Promise<unknown> {
    return Promise.all(this.#pools.own.map((pool) => pool.end()));
  }

  #query(text: string, values?: unknown[]): Promise<unknown> {
    const { main } = this.#pools;
    const spare = this.#spare;
    const isExhausted = main.idleCount === 0 && main.totalCount >= main.options.max;
    // A pool of our own is only ever busy with our own short queries.
    if (!spare || !isExhausted || this.#pools.own.includes(main)) return this.#ask(main, text, values);
    const result = spare.lastQuery.then(() => this.#ask(spare.client, text, values));
    spare.lastQuery = result.catch(ignore);
    return result;
  }

  /** Returns the first column of the first row. */
  async #ask(where: Queryable, text: string, values?: unknown[]): Promise<unknown> {
    const result = await where.query({ text, values, rowMode: 'array', query_timeout: this.#giveUpMs });
    return result.rows?.[0]?.[0];
  }
}

function explainRefusal(error: unknown): never {
  if (codeOf(error) !== '42501') throw error;
  throw new LockError(
    'invalid',
    `Cannot make Herdlock's tables: ${messageOf(error)}. Have their owner run "schema", from herdlock/postgres.`,
  );
}
