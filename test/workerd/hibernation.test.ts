import { expect, test } from 'vitest';
import { HOUR_MS, newId } from '../support/wire.ts';
import { keyObject } from './key-object.ts';

test('waiters keep their order through hibernation, whatever order their sockets opened in', async () => {
  const lock = keyObject();
  let held = await lock.post('acquire-for-me');
  const [a, b, c] = [await lock.open(), await lock.open(), await lock.open()];
  const order = [b, c, a, b];
  for (const [index, client] of order.entries()) {
    expect(await client.ask('acquire-for-me', { ref: index })).toMatchObject({ position: index + 1 });
    await lock.evict();
  }
  for (const [index, client] of order.entries()) {
    await lock.post('release', held);
    const { ref, ...next } = await client.next();
    expect({ ref, ...next }).toMatchObject({ ref: index, status: 'locked', key: lock.key });
    expect(next.fence).toBeGreaterThan(held.fence);
    held = next;
    await lock.evict();
  }
  expect(await lock.status()).toMatchObject({ waiting: 0, holders: [{ fence: held.fence }] });
});

test('a wait that moved to another socket wakes up there, in its old place', async () => {
  const lock = keyObject();
  const held = await lock.post('acquire-for-me');
  const id = newId();
  const old = await lock.join({ id });
  await lock.join();
  await lock.evict();
  const moved = await lock.join({ id });
  expect(moved.reply).toMatchObject({ status: 'queued', position: 1 });
  expect(await old.next()).toMatchObject({ status: 'timeout' });
  await lock.evict();
  await old.close();
  await lock.post('release', held);
  expect(await moved.next()).toMatchObject({ status: 'locked', id });
});

test('a for-any waiter hears done after hibernation', async () => {
  const lock = keyObject();
  const held = await lock.post('acquire-for-any');
  const waiter = await lock.join({}, 'acquire-for-any');
  await lock.evict();
  await lock.post('release', { ...held, done: true, value: { page: 1 } });
  expect(await waiter.next()).toEqual({ ref: 1, status: 'done', key: lock.key, value: { page: 1 } });
});

test('a socket that closes during hibernation starts its grace and leaves the queue', async () => {
  const lock = keyObject();
  const [holder, gone, waiter] = [await lock.join({ graceMs: 500 }), await lock.join(), await lock.join()];
  for (const client of [gone, holder]) {
    await lock.evict();
    await client.close();
  }
  await lock.evict();
  expect(await lock.status()).toMatchObject({ holders: [{ expiresInMs: 500 }], waiting: 1 });
  lock.clock.nowMs += 500;
  await lock.ring();
  expect(await waiter.next()).toMatchObject({ status: 'locked' });
});

test('a holder is told of its loss after hibernation', async () => {
  const lock = keyObject();
  const holder = await lock.join();
  await lock.evict();
  await lock.post('force-release');
  expect(await holder.next()).toEqual({ status: 'lost', id: holder.reply.id, reason: 'forced' });
});

test('an eviction that cuts every socket keeps the leases and starts no grace', async () => {
  const lock = keyObject();
  const [holder] = [await lock.join({ graceMs: 0 }), await lock.join()];
  const { id, fence } = holder.reply;
  await lock.evict('close');
  await holder.closed;
  expect(await lock.status()).toMatchObject({ holders: [{ fence, expiresInMs: 10_000 }], waiting: 0 });
  expect((await lock.join({ id }, 'renew')).reply).toMatchObject({ status: 'renewed', fence });
});

test('a waiter that has been silent for 30 s is passed over, and a ping is enough to be heard', async () => {
  // workerd stamps a ping with its own clock, so this one starts behind and catches up.
  const realNowMs = Date.now();
  const lock = keyObject(realNowMs - 30_000);
  const long = { ttlMs: HOUR_MS, waitMs: HOUR_MS };
  const held = await lock.post('acquire-for-me', { ttlMs: HOUR_MS });
  const [silent, pinging] = [await lock.join(long), await lock.join(long)];
  await lock.evict();
  expect(await pinging.say('ping')).toBe('pong');
  lock.clock.nowMs = realNowMs;
  await lock.post('release', held);
  expect(await silent.next()).toMatchObject({
    ref: 1,
    status: 'timeout',
    message: expect.stringContaining('ping'),
  });
  expect(await pinging.next()).toMatchObject({ status: 'locked' });
});

test('any frame counts as a sign of life, through hibernation too', async () => {
  const lock = keyObject();
  const held = await lock.post('acquire-for-me', { ttlMs: HOUR_MS });
  const waiter = await lock.join({ waitMs: HOUR_MS });
  lock.clock.nowMs += 600_000;
  await waiter.say('not even JSON');
  await lock.evict();
  lock.clock.nowMs += 29_999;
  await lock.post('release', held);
  expect(await waiter.next()).toMatchObject({ status: 'locked', validForMs: 10_000 });
});
