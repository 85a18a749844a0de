import { LockError } from '../../../../src/protocol/lock-error.ts';
import { field, isRecord, optional, record } from '../../../../src/protocol/schema.ts';
import type { Backend } from '../../backend.ts';
import { type StoreOptions, storeBackend, storeFields } from '../backend.ts';
import { addressOf, MYSQL, urlField } from '../database-url.ts';
import { loadDriver } from '../driver.ts';
import { MysqlStore } from './mysql-store.ts';
import type { Pool } from './pools.ts';

/** A pool from `mysql2` or `mysql2/promise`. */
export interface MysqlPool {
  getConnection(...values: never[]): unknown;
}

export type MysqlOptions = StoreOptions &
  ({ url: string | URL; pool?: undefined } | { pool: MysqlPool; url?: undefined });

const OWN_POOL_SIZE = 4;

const mysqlOptions = record({
  url: optional(urlField(MYSQL)),
  pool: optional(
    field<Pool>(
      'a pool from mysql2 (a single connection could be inside one of your transactions)',
      (input) =>
        isRecord(input) && typeof input.getConnection === 'function' && typeof input.execute === 'function',
      undefined,
      // A promise pool wraps the one that is used here.
      (input) => (isRecord(input) && isRecord(input.pool) ? input.pool : input),
    ),
  ),
  ...storeFields,
});

function poolsAt(url: URL): (giveUpMs: number) => Pool {
  if (url.pathname.length < 2) throw new LockError('invalid', 'A MySQL URL must end with /DATABASE.');
  const { driver } = loadDriver<{ createPool(options: object): Pool }>(['mysql2'], 'MySQL', 'pool');
  return (connectTimeout) => {
    const pool = driver.createPool({ uri: url.href, connectionLimit: OWN_POOL_SIZE, connectTimeout });
    pool.on('connection', (connection) => connection.stream.unref());
    return pool;
  };
}

/** Locks in a MySQL or MariaDB database, with the service's rules. A `pool` stays yours, and is never closed. */
export function mysql(options: MysqlOptions): Backend {
  const { url, pool, ...rest } = mysqlOptions.read(options, 'The argument of mysql()', 'mysql(): ');
  if (!url === !pool) throw new LockError('invalid', 'mysql() takes either { url } or { pool }.');
  const poolFor = url ? poolsAt(url) : () => pool as Pool;
  const isBorrowed = !url;
  return storeBackend(
    {
      product: 'MySQL',
      address: url && addressOf(url, MYSQL),
      scope: 'global',
      isBorrowed,
      open: (giveUpMs) => new MysqlStore(poolFor(giveUpMs), !isBorrowed, giveUpMs),
    },
    rest,
  );
}
