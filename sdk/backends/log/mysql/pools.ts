/** The little that the store needs of `mysql2`, over its callback interface, which its promise pools wrap. */
import { LockError } from '../../../../src/protocol/lock-error.ts';

export interface Connection {
  stream: { unref(): void; destroy(): void };
  query(options: object, done: DriverCallback<Results>): void;
  execute(options: object, done: DriverCallback<Results>): void;
  on(event: 'error' | 'end', listener: () => void): unknown;
  release(): void;
  destroy(): void;
}

export interface Mysql2Pool {
  config: { connectionLimit: number; connectionConfig: { database?: string } };
  /** The driver has no public count of its connections. */
  _allConnections?: { length: number };
  _freeConnections?: { length: number };
  getConnection(done: DriverCallback<Connection>): void;
  on(event: 'connection', listener: (connection: Connection) => void): unknown;
  emit(event: 'connection', connection: Connection): unknown;
  listenerCount(event: 'connection'): number;
  end(done: () => void): void;
}

type DriverCallback<T> = (error: unknown, result: T) => void;

/** The result sets of a procedure, or the rows of a query. */
export type Results = unknown[][][];

function promised<T>(start: (done: DriverCallback<T>) => void): Promise<T> {
  return new Promise((resolve, reject) =>
    start((error, result) => (error ? reject(error) : resolve(result))),
  );
}

export function borrow(pool: Mysql2Pool): Promise<Connection> {
  return promised((done) => pool.getConnection(done));
}

export function isExhausted({ config, _allConnections: all, _freeConnections: free }: Mysql2Pool): boolean {
  return config.connectionLimit > 0 && free?.length === 0 && (all?.length ?? 0) >= config.connectionLimit;
}

/** Returns a new pool with the same settings, whose connections take no place in the first. */
export function siblingOf(pool: Mysql2Pool): Mysql2Pool {
  const connectionConfig = Object.create(pool.config.connectionConfig);
  const config = { ...pool.config, connectionConfig, connectionLimit: 0, maxIdle: 0 };
  const sibling = new (pool.constructor as new (options: object) => Mysql2Pool)({ config });
  // A listener may choose the database. A spare connection in another would grant from other tables.
  sibling.on('connection', (connection) => pool.emit('connection', connection));
  return sibling;
}

/** Runs `work` on a new connection, on which the application has left no transaction or setting. */
export async function onNewConnection<T>(
  pool: Mysql2Pool,
  work: (connection: Connection) => Promise<T>,
): Promise<T> {
  const connection = await borrow(siblingOf(pool));
  return work(connection).finally(() => discard(connection));
}

const databases = new WeakMap<Mysql2Pool, string>();

/** Returns the database in which the pool's new connections start. The application may have moved its others since. */
export async function databaseOf(pool: Mysql2Pool, timeoutMs: number): Promise<string> {
  let database = databases.get(pool);
  if (database) return database;
  database = pool.config.connectionConfig.database;
  if (pool.listenerCount('connection') > 0) {
    const rows = await onNewConnection(pool, (connection) => run(connection, timeoutMs, 'SELECT DATABASE()'));
    database = rows[0]?.[0]?.toString();
  }
  if (!database)
    throw new LockError('invalid', 'The pool names no database. Give it one, or give mysql() a url.');
  databases.set(pool, database);
  return database;
}

export function quoted(name: string): string {
  return `\`${name.replaceAll('`', '``')}\``;
}

/** The driver's own `destroy` only half closes the socket, which a server in the middle of a query may overlook. */
export function discard(connection: Connection): void {
  connection.destroy();
  connection.stream.destroy();
}

/** Values go in a prepared statement, since the driver's escaping is wrong under some SQL modes. */
export function run(
  connection: Connection,
  timeout: number,
  sql: string,
  values?: unknown[],
): Promise<Results> {
  // The user's pool may have other defaults for the shape of a row.
  const options = { sql, values, timeout, rowsAsArray: true, nestTables: false };
  return promised((done) => connection[values ? 'execute' : 'query'](options, done));
}
