import { LockError } from '../../../../src/protocol/lock-error.ts';
import { ignore } from '../driver.ts';
import type { LentClient, PgClient, PgPool } from './pg.ts';

export interface Pools {
  main: PgPool;
  /** Its settings are those of the wake-up connection. */
  listen: PgPool;
  /** The pools that were made from a URL. */
  own: PgPool[];
}

/** What the server last said of each connection's transaction, for drivers that do not keep it. */
const statuses = new WeakMap<PgClient, string>();

function statusOf(client: PgClient): string | undefined {
  return client.getTransactionStatus?.() ?? statuses.get(client);
}

/** Chooses the connection for each statement, and never runs one inside a transaction of the application's. */
export class Connections {
  readonly pools: Pools;
  readonly giveUpMs: number;
  /** A connection outside the pool, which takes the statements while the pool cannot. */
  #spare: { client: PgClient; lastQuery: Promise<unknown> } | undefined;
  /** The connections outside the pool that `close` ends. */
  readonly #unpooled = new Set<PgClient>();

  constructor(pools: Pools, giveUpMs: number) {
    this.pools = pools;
    this.giveUpMs = giveUpMs;
  }

  /** Returns the first column of the first row. */
  async query(text: string, values?: unknown[]): Promise<unknown> {
    const { main, own } = this.pools;
    const isExhausted = main.idleCount === 0 && main.totalCount >= main.options.max;
    // A pool of our own is only ever busy with our own short queries.
    if (this.#spare && isExhausted && !own.includes(main)) return this.#querySpare(text, values);
    let client: LentClient;
    try {
      client = await borrow(main);
    } catch (error) {
      // The server may have no room for another connection, and a holder must still renew.
      if (this.#spare) return this.#querySpare(text, values);
      throw error;
    }
    let failure: unknown;
    try {
      if (!(await this.#isInTransaction(client))) return await this.queryOn(client, text, values);
    } catch (error) {
      failure = error;
      throw error;
    } finally {
      client.off('error', ignore);
      // After a failure, the pool closes the connection. That would roll back an open transaction.
      client.release(failure);
    }
    throw new LockError(
      'invalid',
      "The pool gave a connection that is inside a transaction, which was left as it is. Run transactions on a client from pool.connect(), and never with pool.query('BEGIN').",
    );
  }

  async queryOn(client: PgClient, text: string, values?: unknown[]): Promise<unknown> {
    const result = await client.query({ text, values, rowMode: 'array', query_timeout: this.giveUpMs });
    return result.rows?.[0]?.[0];
  }

  /** The connection is not one of the pool's, so it neither takes a place there nor holds up `pool.end()`. */
  async openUnpooled(): Promise<PgClient> {
    const { listen } = this.pools;
    // The pool hides its password from a spread, so the copy is made of descriptors.
    const options = Object.defineProperties({}, Object.getOwnPropertyDescriptors(listen.options));
    const client = new listen.Client(
      Object.assign(options, { connectionTimeoutMillis: this.giveUpMs, keepAlive: true }),
    );
    this.#unpooled.add(client);
    client.on('error', () => this.end(client));
    try {
      // The driver never settles `connect` if the connection is ended meanwhile.
      await new Promise((resolve, reject) => {
        client.on('end', () => reject(new Error('The connection was closed.')));
        client.connect().then(resolve, reject);
      });
      client.unref?.();
      return client;
    } catch (error) {
      this.end(client);
      throw error;
    }
  }

  /** Runs the application's hooks, which may choose a role. Their statements may still be under way afterwards. */
  async runHooks(client: PgClient): Promise<void> {
    const { listen } = this.pools;
    await listen.options.onConnect?.(client);
    listen.emit('connect', client);
  }

  useAsSpare(client: PgClient): void {
    if (this.#unpooled.has(client)) this.#spare = { client, lastQuery: Promise.resolve() };
  }

  /** From now on the connection outlasts `close`, and the caller must `end` it. */
  handOver(client: PgClient): void {
    this.#unpooled.delete(client);
  }

  end(client: PgClient): void {
    if (this.#spare?.client === client) this.#spare = undefined;
    this.#unpooled.delete(client);
    client.end().catch(ignore);
  }

  close(): Promise<unknown> {
    for (const client of this.#unpooled) this.end(client);
    return Promise.all(this.pools.own.map((pool) => pool.end()));
  }

  #querySpare(text: string, values?: unknown[]): Promise<unknown> {
    const spare = this.#spare as { client: PgClient; lastQuery: Promise<unknown> };
    const result = spare.lastQuery.then(() => this.queryOn(spare.client, text, values));
    spare.lastQuery = result.catch(ignore);
    return result;
  }

  async #isInTransaction(client: PgClient): Promise<boolean> {
    if (client.readyForQuery !== false && statusOf(client) === 'I') return false;
    if (statusOf(client) === undefined) {
      client.connection?.on('readyForQuery', ({ status }) => statuses.set(client, status));
    }
    // The application's last statement may still be under way. An empty one waits for it, and changes nothing.
    await this.queryOn(client, '');
    return statusOf(client) === 'T' || statusOf(client) === 'E';
  }
}

/**
 * The pool does not listen to a connection that it has lent, and an error that nobody hears ends the process. One can
 * come in the same packet as the login's reply, before a promise would resolve, so this listens from the callback.
 */
function borrow(pool: PgPool): Promise<LentClient> {
  return new Promise((resolve, reject) => {
    const take = (client: LentClient) => {
      client.on('error', ignore);
      resolve(client);
    };
    // A pool whose `connect` has been wrapped may only return a promise.
    pool
      .connect((error, client) => (client ? take(client) : reject(error)))
      ?.then?.((client) => client && take(client), reject);
  });
}
