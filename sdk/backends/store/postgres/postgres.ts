import { LockError } from '../../../../src/protocol/lock-error.ts';
import { type Field, field, isRecord, optional, record } from '../../../../src/protocol/schema.ts';
import type { Backend } from '../../backend.ts';
import { type StoreOptions, storeBackend, storeFields } from '../backend.ts';
import { addressOf, POSTGRES, urlField } from '../database-url.ts';
import { ignore, loadDriver } from '../driver.ts';
import { type Pool, PostgresStore } from './postgres-store.ts';

/** A `Pool` from `pg`. */
export interface PostgresPool {
  readonly totalCount: number;
  query(text: string): Promise<unknown>;
}

export type PostgresOptions = StoreOptions & {
  /** A direct way to the same database, for being woken, if `url` or `pool` leads to a pooler. */
  listen?: string | URL | PostgresPool;
} & ({ url: string | URL; pool?: undefined } | { pool: PostgresPool; url?: undefined });

const OWN_POOL_SIZE = 4;

const poolField = field<Pool>(
  'a Pool from pg (a single Client could be inside one of your transactions)',
  (input) => isRecord(input) && typeof input.Client === 'function' && typeof input.query === 'function',
);

const listenField: Field<URL | Pool> = {
  read: (input, name) =>
    (isRecord(input) && 'query' in input ? poolField : urlField(POSTGRES)).read(input, name),
};

const postgresOptions = record({
  url: optional(urlField(POSTGRES)),
  pool: optional(poolField),
  listen: optional(listenField),
  ...storeFields,
});

/** Returns a function that returns the user's pool, or makes one. A missing driver is reported at once. */
function poolFrom(source: URL | Pool): (giveUpMs: number, own: Pool[]) => Pool {
  if (!(source instanceof URL)) return () => source;
  const { driver } = loadDriver<{ Pool: new (options: object) => Pool }>(['pg'], 'Postgres', 'pool');
  return (giveUpMs, own) => {
    const pool = new driver.Pool({
      connectionString: source.href,
      fallback_application_name: 'herdlock',
      max: OWN_POOL_SIZE,
      connectionTimeoutMillis: giveUpMs,
      allowExitOnIdle: true,
    });
    // An idle connection that breaks is replaced when it is next needed.
    pool.on('error', ignore);
    own.push(pool);
    return pool;
  };
}

/** Locks in a Postgres database, with the service's rules. A `pool` stays yours, and is never closed. */
export function postgres(options: PostgresOptions): Backend {
  const { url, pool, listen, ...rest } = postgresOptions.read(
    options,
    'The argument of postgres()',
    'postgres(): ',
  );
  const source = url ?? pool;
  if (!source || (url && pool))
    throw new LockError('invalid', 'postgres() takes either { url } or { pool }.');
  const [mainPool, listenPool] = [poolFrom(source), listen && poolFrom(listen)];
  return storeBackend(
    {
      product: 'Postgres',
      address: url && addressOf(url, POSTGRES),
      scope: 'global',
      isBorrowed: !url,
      open(giveUpMs) {
        const own: Pool[] = [];
        const main = mainPool(giveUpMs, own);
        return new PostgresStore({ main, listen: listenPool?.(giveUpMs, own) ?? main, own }, giveUpMs);
      },
    },
    rest,
  );
}
