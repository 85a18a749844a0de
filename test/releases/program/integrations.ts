import assert from 'node:assert/strict';
import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import express from 'express';
import { createLocks, memory, quorum } from 'herdlock';
import { lock as lockInExpress } from 'herdlock/express';
import { lock as lockInHono } from 'herdlock/hono';
import { memcached } from 'herdlock/memcached';
import { mysql, schema as statementsForMysql } from 'herdlock/mysql';
import { instrument } from 'herdlock/otel';
import { postgres, schema as scriptForPostgres } from 'herdlock/postgres';
import { redis } from 'herdlock/redis';
import { webLocks } from 'herdlock/web-locks';
import { Hono } from 'hono';
import { createPool } from 'mysql2/promise';

await using locks = instrument(createLocks({ backend: memory() }));

async function checkCarts(post: (path: string) => Response | Promise<Response>) {
  const { cart, fence } = (await (await post('/carts/1')).json()) as Record<string, unknown>;
  assert.deepEqual([cart, typeof fence], ['1', 'number']);
  const busy = await locks.withLock('cart:1', () => post('/carts/1'));
  assert.deepEqual([busy.status, busy.headers.get('retry-after')], [503, '1']);
}

const app = express();
app.post(
  '/carts/:id',
  lockInExpress(locks, { key: (req) => `cart:${req.params.id}`, waitMs: 0, afterHangUpMs: Infinity }),
  (req, res) => {
    res.json({ cart: req.params.id, fence: res.locals.lease.fence });
  },
);
const server = app.listen(0, '127.0.0.1');
await once(server, 'listening');
const { port } = server.address() as AddressInfo;
await checkCarts((path) => fetch(`http://127.0.0.1:${port}${path}`, { method: 'POST' }));
server.close().closeAllConnections();

const hono = new Hono();
hono.post(
  '/carts/:id',
  lockInHono(locks, { key: async (c) => `cart:${c.req.param('id')}`, waitMs: 0 }),
  (c) => c.json({ cart: c.req.param('id'), fence: c.var.lease.fence }),
);
await checkCarts((path) => hono.request(path, { method: 'POST' }));

const manager = webLocks(locks);
const seen = await manager.request('settings', { mode: 'shared' }, async (lock) => [
  lock?.mode,
  await manager.request('settings', { ifAvailable: true }, (other) => other),
]);
assert.deepEqual(seen, ['shared', null]);

assert.match(scriptForPostgres, /create table/i);
assert.match(statementsForMysql.join(), /create table/i);

/** These need servers, so they are only compiled. */
export function databases() {
  const servers = ['one', 'two', 'three'].map((host) =>
    redis({ url: `redis://${host}.internal?durable=true` }),
  );
  return [
    postgres({ url: 'postgres://app@localhost/shop', timeoutMs: 5000 }),
    mysql({ pool: createPool('mysql://app:secret@localhost/shop') }),
    memcached({ url: 'memcached://localhost' }),
    quorum(servers),
  ].map((backend) => createLocks({ backend }));
}

console.log('finished');
