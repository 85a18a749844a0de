import pg from 'pg';
import { expect, test } from 'vitest';
import { partsOf } from '../../sdk/backends/backend.ts';
import { loadDriver } from '../../sdk/backends/log/driver.ts';
import { databaseAt } from '../../sdk/backends/log/from-url.ts';
import { createLocksOn } from '../../sdk/client/client.ts';
import { platform } from '../../sdk/platform/node.ts';
import { BACKEND_FOR, PRODUCTS } from './databases.ts';

// Making a backend does no I/O, so nothing here is ever dialled.
const { postgres, mysql, redis, memcached } = BACKEND_FOR;

function refusalOf(make) {
  try {
    make();
  } catch (error) {
    expect(error).toMatchObject({ code: 'invalid' });
    return error.message;
  }
}

test.each([
  [
    postgres,
    ' postgresql://app:secret@DB.test/shop?sslmode=require&password=secret\n',
    'postgres://db.test:5432/shop',
  ],
  [postgres, 'postgres:///shop?host=/run/postgresql', 'postgres:///run/postgresql:5432/shop'],
  [postgres, 'postgres://app:secret@/shop?host=/run/postgresql', 'postgres:///run/postgresql:5432/shop'],
  [mysql, 'mariadb://app:s%40cret@db.test:3307/shop', 'mysql://db.test:3307/shop'],
  [redis, 'rediss://:secret@db.test/0?durable=true', 'redis://db.test:6379'],
  [postgres, 'postgresql+asyncpg://app:secret@db.test/shop', 'postgres://db.test:5432/shop'],
  [postgres, 'jdbc:postgresql://db.test/shop', 'postgres://db.test:5432/shop'],
  [mysql, 'mysql2://app:secret@db.test/shop', 'mysql://db.test:3306/shop'],
  [redis, 'valkeys://:secret@db.test', 'redis://db.test:6379'],
  [redis, 'unix://:secret@/run/redis.sock', 'redis:///run/redis.sock:6379'],
  [memcached, new URL('memcached://db.test/'), 'memcached://db.test:11211'],
])('a name has the server and the database, and no secret (%#)', (make, url, name) => {
  expect(partsOf(make({ url })).name).toBe(name);
});

test.each(PRODUCTS)('%s refuses a URL with a bare password, and does not repeat it', (product) => {
  for (const password of [
    'sec/ret',
    '12/secret',
    'se@cr/et',
    'sec#ret',
    '1?secret',
    'secret%',
    'sec%ffret',
  ]) {
    const message = refusalOf(() =>
      BACKEND_FOR[product]({ url: `${product}://app:${password}@db.test/shop` }),
    );
    expect(message).toContain('Percent-encode');
    expect(message).not.toMatch(/sec|ret/);
  }
});

test.each([
  ['"redis://:secret@db.test"', 'redis'],
  ["'jdbc:mysql://db.test/shop?password=secret'", 'mysql'],
])('%s is not taken for the URL of a service', (url, scheme) => {
  expect(refusalOf(() => databaseAt(url, 'HERDLOCK_URL'))).toBe(
    `HERDLOCK_URL must start with ${scheme}://, and have no quotes.`,
  );
});

test.each([
  [() => postgres({}), 'either { url } or { pool }'],
  [() => postgres('postgres://db.test/shop'), 'must be a plain object'],
  [() => postgres({ url: 'mysql://db.test/shop' }), 'must start with postgres://'],
  [() => postgres({ pool: new pg.Client() }), 'a Pool from pg'],
  [() => postgres({ url: 'postgres://db.test', timeout: 5 }), 'unknown field "timeout"'],
  [() => mysql({ url: 'mysql://db.test' }), '/DATABASE'],
  [() => redis({ url: 'redis://db.test?durable=yes' }), 'durable must be one of'],
  [() => redis({ url: 'redis+sentinel://db.test' }), '"+sentinel"'],
  [() => memcached({ url: 'memcached+tls://db.test' }), '"+tls"'],
  [() => redis({ client: {} }), 'ioredis or redis'],
  [() => memcached({ url: 'memcached://app:secret@db.test' }), 'no login'],
  [() => memcached({ client: { nodes: [{}, {}] } }), 'use failover'],
  [() => loadDriver(['herdlock-absent-driver'], 'Some', 'pool'), 'npm install herdlock-absent-driver'],
  [
    () => createLocksOn({ ...platform, sharesIo: false }, { backend: redis({ url: 'redis://db.test' }) }),
    'Worker',
  ],
])('a mistake is named (%#)', (make, wording) => {
  expect(refusalOf(make)).toContain(wording);
});
