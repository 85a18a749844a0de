import { LockError } from '../../../../src/protocol/lock-error.ts';
import { type Field, field, isRecord, optional, parse, record } from '../../../../src/protocol/schema.ts';
import type { Backend } from '../../backend.ts';
import { type StoreOptions, storeBackend, storeFields } from '../backend.ts';
import { addressOf, POSTGRES, urlField } from '../database-url.ts';
import { ignore, loadDriver } from '../driver.ts';
import { Connections } from './connections.ts';
import type { PgPool } from './pg.ts';
import { PostgresStore } from './postgres-store.ts';
import { settingsOf } from './url.ts';

/** A `Pool` from `pg`. */
export interface PostgresPool {
  readonly totalCount: number;
  query(text: string): Promise<unknown>;
}

export type PostgresOptions = StoreOptions & {
  /** The schema of the tables. Default: the URL's `?schema=`, or else where they are, or else `herdlock`. */
  schema?: string;
  /** A way to the same database for being woken, if `url` or `pool` leads to a pooler in transaction mode. */
  listen?: string | URL | PostgresPool;
} & ({ url: string | URL; pool?: undefined } | { pool: PostgresPool; url?: undefined });

const OWN_POOL_SIZE = 4;

const poolField = field<PgPool>(
  'a Pool from pg (a single Client could be inside one of your transactions)',
  (input) => isRecord(input) && typeof input.Client === 'function' && typeof input.query === 'function',
);

const listenField: Field<URL | PgPool> = {
  read: (input, name) =>
    (isRecord(input) && 'query' in input ? poolField : urlField(POSTGRES)).read(input, name),
};

/** Postgres would cut a longer name short, and a dollar sign could end the quotes that the name is put in. */
const schemaField = field<string>(
  'a name of 1 to 63 bytes, with no $ or control character',
  (input) => typeof input === 'string' && /^[^$\p{C}]+$/u.test(input) && Buffer.byteLength(input) <= 63,
);

const postgresOptions = record({
  url: optional(urlField(POSTGRES)),
  pool: optional(poolField),
  schema: optional(schemaField),
  listen: optional(listenField),
  ...storeFields,
});

/** Returns a function that returns the user's pool, or makes one. A missing driver is reported at once. */
function poolFrom(source: URL | PgPool): (giveUpMs: number, own: PgPool[]) => PgPool {
  if (!(source instanceof URL)) return () => source;
  const { driver } = loadDriver<{ Pool: new (options: object) => PgPool }>(['pg'], 'Postgres', 'pool');
  const settings = settingsOf(source);
  return (giveUpMs, own) => {
    const pool = new driver.Pool({
      ...settings,
      fallback_application_name: 'herdlock',
      // A holder keeps a connection to renew on. A client that has nothing to do closes the pool.
      min: 1,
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

/** A pool that was made from a URL must lead to the same tables as the URL itself. */
function schemaIn(source: URL | PgPool): string | undefined {
  const query = source instanceof URL ? source.search : source.options.connectionString?.split('?')[1];
  const name = new URLSearchParams(query).get('schema');
  return name === null ? undefined : parse(schemaField, name, `The Postgres URL's parameter "schema"`);
}

/** Locks in a Postgres database, with the service's rules. A `pool` stays yours, and is never closed. */
export function postgres(options: PostgresOptions): Backend {
  const { url, pool, listen, schema, ...rest } = postgresOptions.read(
    options,
    'The argument of postgres()',
    'postgres(): ',
  );
  const source = url ?? pool;
  if (!source || (url && pool))
    throw new LockError('invalid', 'postgres() takes either { url } or { pool }.');
  const [mainPool, listenPool] = [poolFrom(source), listen && poolFrom(listen)];
  const named = schema ?? schemaIn(source);
  return storeBackend(
    {
      product: 'Postgres',
      address: url && addressOf(url, POSTGRES),
      scope: 'global',
      isBorrowed: !url,
      open(giveUpMs, _runtime, report) {
        const own: PgPool[] = [];
        const main = mainPool(giveUpMs, own);
        const pools = { main, listen: listenPool?.(giveUpMs, own) ?? main, own };
        return new PostgresStore(new Connections(pools, giveUpMs), named, report);
      },
    },
    rest,
  );
}
