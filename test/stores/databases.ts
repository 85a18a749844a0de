import { memcached } from '../../sdk/memcached.ts';
import { mysql } from '../../sdk/mysql.ts';
import { postgres } from '../../sdk/postgres.ts';
import { redis } from '../../sdk/redis.ts';
import type { Product } from './servers.ts';

export const PRODUCTS: Product[] = ['postgres', 'redis', 'mysql', 'memcached'];
export const BACKEND_FOR = { postgres, redis, mysql, memcached };

/** The same login and database, through a proxy or on a port where nothing listens. */
export function onPort(url: string, port: number): string {
  return Object.assign(new URL(url), { port }).href;
}
