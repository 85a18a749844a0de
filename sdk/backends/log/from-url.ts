import { parse } from '../../../src/protocol/schema.ts';
import type { Backend } from '../backend.ts';
import { isMeantFor, MEMCACHED, MYSQL, POSTGRES, REDIS, urlField } from './database-url.ts';
import { memcached } from './memcached/memcached.ts';
import { mysql } from './mysql/mysql.ts';
import { postgres } from './postgres/postgres.ts';
import { redis } from './redis/redis.ts';

const BACKENDS = [
  { schemes: POSTGRES, make: postgres },
  { schemes: MYSQL, make: mysql },
  { schemes: REDIS, make: redis },
  { schemes: MEMCACHED, make: memcached },
];

export function isDatabaseUrl(url: string): boolean {
  return BACKENDS.some(({ schemes }) => isMeantFor(url, schemes));
}

/** Returns the backend for a database's URL, and nothing for any other. `name` is how the user gave the URL. */
export function databaseAt(url: string, name: string): Backend | undefined {
  const found = BACKENDS.find(({ schemes }) => isMeantFor(url, schemes));
  return found?.make({ url: parse(urlField(found.schemes), url, name) });
}
