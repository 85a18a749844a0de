import { env } from 'cloudflare:workers';
import { expect, test } from 'vitest';
import { KEEP_IDLE_KEY_MS, MAX_SILENCE_MS, MAX_WATCHES } from '../../src/protocol/limits.ts';
import { signToken } from '../../src/server/token.ts';
import { HOUR_MS } from '../support/wire.ts';
import { keyObject } from './key-object.ts';

/** A socket that watches the key, with its first frame as `first`. */
async function watch(lock, token?) {
  const socket = await lock.open('watch', token);
  return { ...socket, first: await socket.next() };
}

test('a watch is sent the status, and stores nothing', async () => {
  const lock = keyObject();
  const { first } = await watch(lock);
  expect(first).toEqual({ status: 'ok', key: lock.key, holders: [], waiting: 0, waiters: [] });
  expect(await lock.tables()).toEqual([]);
  expect((await lock.stored()).alarmAtMs).toBeNull();
});

test('through hibernation it hears of a grant and an expiry, but not of a renewal or a waiter', async () => {
  const lock = keyObject();
  const watching = await watch(lock);
  await lock.evict();
  const held = await lock.post('acquire-for-me');
  expect(await watching.next()).toMatchObject({ key: lock.key, holders: [{ fence: held.fence }] });
  await lock.evict();
  lock.clock.nowMs += 1;
  await lock.post('renew', held);
  await (await lock.join()).close();
  await lock.evict();
  lock.clock.nowMs += held.ttlMs;
  await lock.ring();
  expect(await watching.next()).toMatchObject({ holders: [] });
});

test('a burst of changes is merged, and its last state is sent', async () => {
  const lock = keyObject();
  const watching = await watch(lock);
  // These come in one turn of the event loop, so that no timer can run between them.
  await lock.inside((_, object) => {
    const [client, server] = Object.values(new WebSocketPair());
    server.accept();
    client.accept();
    server.serializeAttachment({ format: 2, name: 'burst', key: lock.key, heardAtMs: 0, waiters: [] });
    for (let ref = 1; ref <= 10; ref++)
      object.webSocketMessage(server, JSON.stringify({ op: 'acquire-for-me', ref, shared: true }));
    client.close();
  });
  expect((await watching.next()).holders).toHaveLength(1);
  expect((await watching.next()).holders).toHaveLength(10);
});

test('it hears nothing once its token has expired', async () => {
  const lock = keyObject(Math.ceil((Date.now() + HOUR_MS) / 1000) * 1000);
  const untilMs = lock.clock.nowMs + 1000;
  const watching = await watch(
    lock,
    await signToken({ prefix: lock.key, admin: false, untilMs }, env.HERDLOCK_TOKEN),
  );
  expect(watching.first).toMatchObject({ status: 'ok' });
  await lock.evict();
  lock.clock.nowMs = untilMs;
  await lock.post('acquire-for-me');
  expect(await watching.next()).toEqual({
    status: 'unauthorized',
    message: expect.stringContaining('expired'),
  });
  await watching.closed;
});

test('one watch too many is refused, until another has left or fallen silent', async () => {
  const lock = keyObject();
  const all = await Promise.all(Array.from({ length: MAX_WATCHES }, () => watch(lock)));
  expect(all.filter(({ first }) => first.status !== 'ok')).toEqual([]);
  await lock.evict();
  const extra = await watch(lock);
  expect(extra.first).toEqual({ status: 'queue_full', message: expect.stringContaining(`${MAX_WATCHES}`) });
  await extra.closed;
  expect(await lock.post('acquire-for-me', { ttlMs: HOUR_MS })).toMatchObject({ status: 'locked' });
  await all[1].next();

  await all[0].close();
  expect((await watch(lock)).first.status).toBe('ok');
  lock.clock.nowMs += MAX_SILENCE_MS;
  expect((await watch(lock)).first.status).toBe('ok');
  expect(await all[1].next()).toEqual({ status: 'timeout', message: expect.stringContaining('ping') });
});

test.for(['before the grant', 'in the instant of the grant', 'after the grant'])(
  'a watch that starts %s sees the only holder, which came over HTTP, run out',
  async (when) => {
    const lock = keyObject();
    const early = when === 'before the grant' ? await watch(lock) : undefined;
    const endMs = lock.clock.nowMs + 1000;
    await lock.post('acquire-for-me', { ttlMs: 1000 });
    if (when === 'after the grant') lock.clock.nowMs += 1;
    const watching = early ?? (await watch(lock));
    expect((early ? await early.next() : watching.first).holders).toHaveLength(1);
    await lock.evict();
    expect((await lock.stored()).alarmAtMs).toBe(endMs);
    lock.clock.nowMs = endMs;
    await lock.ring();
    expect(await watching.next()).toMatchObject({ holders: [] });
  },
);

test('once the last watch has left, a lone holder over HTTP again gets no alarm at its end', async () => {
  const lock = keyObject();
  await (await watch(lock)).close();
  await lock.post('acquire-for-me', { ttlMs: 1000 });
  expect((await lock.stored()).alarmAtMs).toBeGreaterThan(lock.clock.nowMs + KEEP_IDLE_KEY_MS);
});
