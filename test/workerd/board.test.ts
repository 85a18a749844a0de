import { evictDurableObject, runDurableObjectAlarm, runInDurableObject } from 'cloudflare:test';
import { env } from 'cloudflare:workers';
import { expect, onTestFinished, test } from 'vitest';
import service from '../../src/hosts/cloudflare/worker.ts';
import { MAX_BOARD_KEYS } from '../../src/server/board/board.ts';
import { HOUR_MS, routes } from '../support/wire.ts';
import { keyObject } from './key-object.ts';

const { BOARD } = env;
const board = () => BOARD.getByName('board');
const inBoard = (work) => runInDurableObject(board(), (_, { storage }) => work(storage));
const list = () =>
  routes('https://locks.test', env.HERDLOCK_TOKEN, (url, init) =>
    service.fetch(new Request(url, init), env),
  ).raw('/v1/keys');

test('a stuck key stays listed while it and the board sleep, and an empty board leaves no storage', async () => {
  const lock = keyObject(undefined, BOARD);
  const held = await lock.post('acquire-for-me', { ttlMs: 24 * HOUR_MS, owner: 'web-1' });
  const waiter = await lock.join({ waitMs: 24 * HOUR_MS });
  await expect.poll(list).toMatchObject({ keys: [{ key: lock.key, waiting: 1, owner: 'web-1' }] });
  expect(JSON.stringify(await inBoard(({ kv }) => [...kv.list()]))).not.toContain(held.id);

  await lock.evict();
  await evictDurableObject(board());
  lock.clock.nowMs += HOUR_MS;
  await runDurableObjectAlarm(board());
  expect((await list()).keys).toEqual([
    { key: lock.key, owner: 'web-1', holding: 1, waiting: 1, heldMs: HOUR_MS, waitedMs: HOUR_MS },
  ]);

  await waiter.close();
  await lock.post('release', held);
  await expect.poll(list).toMatchObject({ keys: [] });
  await runDurableObjectAlarm(board());
  expect(await inBoard(({ sql }) => sql.exec('SELECT name FROM sqlite_master').toArray())).toEqual([]);
  expect(await inBoard((storage) => storage.getAlarm())).toBeNull();
});

test('a board remembers through its sleep that it had no room for a key', async () => {
  onTestFinished(async () => {
    await inBoard((storage) => storage.deleteAll());
    await evictDurableObject(board());
  });
  const figures = { holding: 1, waiting: 1, owner: null, heldMs: 0, waitedMs: 0, expiresInMs: HOUR_MS };
  await runInDurableObject(board(), async (object) => {
    for (const isBusy of [true, false]) {
      for (let count = 0; count <= MAX_BOARD_KEYS; count++) {
        const key = `key:${count}`;
        const body = JSON.stringify({ op: 'report', key, summary: isBusy ? { key, ...figures } : null });
        await object.fetch(new Request('https://board/', { method: 'POST', body }));
      }
    }
  });
  await runDurableObjectAlarm(board());
  await evictDurableObject(board());
  expect(await list()).toMatchObject({ keys: [], full: true });
});

test('the page is whole when it is built from source, and may run only its own script', async () => {
  const response = await service.fetch(new Request('https://locks.test/'), env);
  const [, nonce, script] = /<script type="module" nonce="([\w-]{24})">(.*)<\/script>/s.exec(
    await response.text(),
  );
  expect(script).toContain("byId('sign-in').addEventListener");
  expect(script).not.toMatch(/^(import|export) /m);
  expect(response.headers.get('content-security-policy')).toContain(
    `default-src 'none'; script-src 'nonce-${nonce}';`,
  );
});

test('a board in a newer format is refused by name, and left as it is', async () => {
  await inBoard(({ kv }) => kv.put('key', { format: 2 }));
  onTestFinished(() => inBoard((storage) => storage.deleteAll()));
  await evictDurableObject(board());
  expect(await list()).toMatchObject({ code: 503, message: expect.stringContaining('format 2') });
  expect(await inBoard(({ kv }) => [...kv.list()])).toEqual([['key', { format: 2 }]]);
});

test.each([
  ['is not bound', undefined, 'no BOARD binding'],
  [
    'cannot be reached',
    { getByName: () => ({ fetch: () => Promise.reject(new Error('down')) }) },
    'could not be reached',
  ],
])('if the board %s, locks work and /v1/keys says why it cannot', async (_, binding, cause) => {
  const lock = keyObject(undefined, binding);
  const held = await lock.post('acquire-for-me');
  const waiter = await lock.join();
  // An eviction waits for the report.
  await lock.evict();
  await lock.post('release', held);
  expect(await waiter.next()).toMatchObject({ status: 'locked' });
  expect(await list()).toEqual({ code: 503, status: 'unavailable', message: expect.stringContaining(cause) });
});
