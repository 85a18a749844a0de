/** The little that the store needs of `mysql2`, over its callback interface, which its promise pools wrap. */

export interface Connection {
  stream: { unref(): void; destroy(): void };
  query(options: object, done: Done<Results>): void;
  execute(options: object, done: Done<Results>): void;
  on(event: 'error' | 'end', listener: () => void): unknown;
  release(): void;
  destroy(): void;
}

export interface Pool {
  config: { connectionLimit: number; connectionConfig: object };
  /** The driver has no public count of its connections. */
  _allConnections?: { length: number };
  _freeConnections?: { length: number };
  getConnection(done: Done<Connection>): void;
  on(event: 'connection', listener: (connection: Connection) => void): unknown;
  emit(event: 'connection', connection: Connection): unknown;
  end(done: () => void): void;
}

type Done<T> = (error: unknown, result: T) => void;

/** The result sets of a procedure. */
export type Results = unknown[][][];

function promised<T>(start: (done: Done<T>) => void): Promise<T> {
  return new Promise((resolve, reject) =>
    start((error, result) => (error ? reject(error) : resolve(result))),
  );
}

export function borrow(pool: Pool): Promise<Connection> {
  return promised((done) => pool.getConnection(done));
}

export function isExhausted({ config, _allConnections: all, _freeConnections: free }: Pool): boolean {
  return config.connectionLimit > 0 && free?.length === 0 && (all?.length ?? 0) >= config.connectionLimit;
}

/** Returns a new pool with the same settings, whose connections take no place in the first. */
export function siblingOf(pool: Pool): Pool {
  const connectionConfig = Object.create(pool.config.connectionConfig);
  const config = { ...pool.config, connectionConfig, connectionLimit: 0, maxIdle: 0 };
  const sibling = new (pool.constructor as new (options: object) => Pool)({ config });
  // A listener may choose the database. A spare connection in another would grant from other tables.
  sibling.on('connection', (connection) => pool.emit('connection', connection));
  return sibling;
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
