import { parse } from '../../../src/protocol/schema.ts';
import type { Backend } from '../backend.ts';
import { lazyBackend } from '../lazy-backend.ts';
import { addressOf, isMeantFor, MEMCACHED, MYSQL, POSTGRES, REDIS, urlField } from './database-url.ts';

const DATABASES = [
  { schemes: POSTGRES, load: async () => (await import('./postgres/postgres.ts')).postgres },
  { schemes: MYSQL, load: async () => (await import('./mysql/mysql.ts')).mysql },
  { schemes: REDIS, load: async () => (await import('./redis/redis.ts')).redis },
  { schemes: MEMCACHED, load: async () => (await import('./memcached/memcached.ts')).memcached },
];

export function isDatabaseUrl(url: string): boolean {
  return DATABASES.some(({ schemes }) => isMeantFor(url, schemes));
}

/** Returns the backend for a database's URL, and nothing for any other. `name` is how the user gave the URL. */
export function databaseAt(given: string, name: string): Backend | undefined {
  const found = DATABASES.find(({ schemes }) => isMeantFor(given, schemes));
  if (!found) return undefined;
  const url = parse(urlField(found.schemes), given, name);
  return lazyBackend(addressOf(url, found.schemes), async () => (await found.load())({ url }));
}
