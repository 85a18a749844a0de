import { LockError } from '../../../../src/protocol/lock-error.ts';
import { field, isRecord, optional, record } from '../../../../src/protocol/schema.ts';
import type { Backend } from '../../backend.ts';
import { type StoreOptions, storeBackend, storeFields } from '../backend.ts';
import { addressOf, MYSQL, urlField } from '../database-url.ts';
import { loadDriver } from '../driver.ts';
import { MysqlStore } from './mysql-store.ts';
import type { Mysql2Pool } from './pools.ts';
import { settingsIn, withSocket } from './url.ts';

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
    field<Mysql2Pool>(
      'a pool from mysql2 (a single connection could be inside one of your transactions)',
      // Part of a cluster of pools has no `end`. It may lead to several servers, each with locks of its own.
      (input) =>
        isRecord(input) &&
        ['getConnection', 'execute', 'end'].every((name) => typeof input[name] === 'function'),
      undefined,
      // A promise pool wraps the one that is used here.
      (input) => (isRecord(input) && isRecord(input.pool) ? input.pool : input),
    ),
  ),
  ...storeFields,
});

function poolsAt(settings: object): (giveUpMs: number) => Mysql2Pool {
  const { driver } = loadDriver<{ createPool(options: object): Mysql2Pool }>(['mysql2'], 'MySQL', 'pool');
  return (connectTimeout) => {
    const pool = driver.createPool({ ...settings, connectionLimit: OWN_POOL_SIZE, connectTimeout });
    pool.on('connection', (connection) => connection.stream.unref());
    return pool;
  };
}

/** Locks in a MySQL or MariaDB database, with the service's rules. A `pool` stays yours, and is never closed. */
export function mysql(options: MysqlOptions): Backend {
  const { url, pool, ...rest } = mysqlOptions.read(options, 'The argument of mysql()', 'mysql(): ');
  if (!url === !pool) throw new LockError('invalid', 'mysql() takes either { url } or { pool }.');
  const settings = url && settingsIn(url);
  const poolFor = settings ? poolsAt(settings) : () => pool as Mysql2Pool;
  return storeBackend(
    {
      product: 'MySQL',
      address: url && addressOf(withSocket(url), MYSQL),
      scope: 'global',
      isBorrowed: !url,
      open: (giveUpMs, _, report) =>
        new MysqlStore({ pool: poolFor(giveUpMs), database: settings?.database, giveUpMs, report }),
    },
    rest,
  );
}
