// Herdlock in each database, and the lock that one would otherwise write there.
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { memcached } from 'herdlock/memcached';
import { mysql } from 'herdlock/mysql';
import { postgres } from 'herdlock/postgres';
import { redis } from 'herdlock/redis';
import { createNode } from 'memcache';
import { createConnection } from 'mysql2/promise';
import { urlOf } from '../../test/stores/servers.ts';
import { clientOf, SILENCE_MS } from './herdlock.ts';
import { type Endpoint, keyByKey, POLL_MS, type System, TTL_MS, WAIT_MS } from './system.ts';

/** `pg` comes with no types. */
const pg: {
  Client: new (url: string) => { connect(): unknown; query(query: object): Promise<unknown>; end(): unknown };
} = createRequire(import.meta.url)('pg');

const herdlockIn = Object.entries({ postgres, mysql, redis, memcached }).map(([product, make]): System => {
  const server = product as 'postgres' | 'mysql' | 'redis' | 'memcached';
  // The benchmark's Redis has no password.
  const url = ({ host, port }: Endpoint) =>
    server === 'redis' ? `redis://${host}:${port}` : urlOf(server, port);
  return {
    name: `herdlock-${product}`,
    server,
    connect: async (endpoint, options) =>
      clientOf(make({ url: url(endpoint), timeoutMs: SILENCE_MS }), options),
  };
});

const advisoryLock: System = {
  name: 'pg_advisory_lock',
  server: 'postgres',
  async connect({ port }) {
    const client = new pg.Client(urlOf('postgres', port));
    await client.connect();
    const call = (name: string, key: string) =>
      client.query({ name, text: `SELECT ${name}(hashtextextended($1, 0))`, values: [key] });
    const acquire = keyByKey(async (key) => {
      await call('pg_advisory_lock', key);
      return () => call('pg_advisory_unlock', key);
    });
    return { acquire, close: () => client.end() };
  },
};

const getLock: System = {
  name: 'GET_LOCK',
  server: 'mysql',
  async connect({ port }) {
    const connection = await createConnection(urlOf('mysql', port));
    const acquire = keyByKey(async (key) => {
      await connection.execute(`DO GET_LOCK(?, ${WAIT_MS / 1000})`, [key]);
      return () => connection.execute('DO RELEASE_LOCK(?)', [key]);
    });
    return { acquire, close: () => connection.end() };
  },
};

const addAndPoll: System = {
  name: 'memcached-add',
  server: 'memcached',
  async connect({ host, port }, { ttlMs = TTL_MS }) {
    const server = createNode(host, port, { timeout: SILENCE_MS });
    await server.connect();
    const acquire = keyByKey(async (key) => {
      while ((await server.command(`add ${key} 0 ${ttlMs / 1000} 1\r\n1`)) !== 'STORED') await sleep(POLL_MS);
      return () => server.command(`delete ${key}`);
    });
    return { acquire, close: () => server.disconnect() };
  },
};

export const databaseSystems: System[] = [...herdlockIn, advisoryLock, getLock, addAndPoll];
