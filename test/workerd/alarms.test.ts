import { expect, test } from 'vitest';
import { HOUR_MS, newId } from '../support/wire.ts';
import { keyObject } from './key-object.ts';

const NOTHING = { rows: {}, alarmAtMs: null };

test('the alarm alone hands an expired lease on, from hibernation', async () => {
  const lock = keyObject();
  const [holder, waiter] = [await lock.join({ ttlMs: 1000 }), await lock.join()];
  await lock.evict();
  lock.clock.nowMs += 1000;
  expect((await lock.stored()).alarmAtMs).toBe(lock.clock.nowMs);
  await lock.ring();
  expect(await holder.next()).toMatchObject({ status: 'lost', reason: 'expired' });
  expect(await waiter.next()).toMatchObject({ status: 'locked' });
});

test('a lease that ran out cannot be renewed while its alarm is late', async () => {
  const lock = keyObject();
  const held = await lock.post('acquire-for-me', { ttlMs: 1000 });
  const [overdue, waiter] = [await lock.join({ waitMs: 2000 }), await lock.join()];
  lock.clock.nowMs += 5000;
  expect(await lock.post('renew', held)).toMatchObject({ status: 'not_held', reason: 'expired' });
  expect(await overdue.next()).toMatchObject({ status: 'timeout' });
  expect(await waiter.next()).toMatchObject({ status: 'locked', validForMs: 10_000 });
});

test('an alarm that comes twice grants once, and leaves the next alarm set', async () => {
  const lock = keyObject();
  await lock.post('acquire-for-me', { ttlMs: 1000 });
  const [first] = [await lock.join(), await lock.join()];
  lock.clock.nowMs += 1000;
  await lock.ring();
  const { fence } = await first.next();
  const stored = await lock.stored();
  await lock.inside((_storage, object) => object.alarm());
  expect(await lock.status()).toMatchObject({ holders: [{ fence }], waiting: 1 });
  expect(await lock.stored()).toEqual({ ...stored, alarmAtMs: lock.clock.nowMs + 10_000 });
});

test('an alarm that a renewal has made early ends nothing, and sets the next', async () => {
  const lock = keyObject();
  const held = await lock.post('acquire-for-me', { ttlMs: 1000 });
  lock.clock.nowMs += 600;
  await lock.post('renew', held);
  lock.clock.nowMs += 400;
  await lock.ring();
  expect((await lock.status()).holders).toMatchObject([{ expiresInMs: 600 }]);
  expect((await lock.stored()).alarmAtMs).toBe(lock.clock.nowMs + 600);
});

test('an idle key keeps its last fence for five minutes, even against a clock that steps back', async () => {
  const lock = keyObject();
  const first = await lock.post('acquire-for-me');
  await lock.post('release', first);
  lock.clock.nowMs += 299_999;
  await lock.ring();
  await lock.evict();
  lock.clock.nowMs -= 400_000;
  expect((await lock.post('acquire-for-me')).fence).toBeGreaterThan(first.fence);
});

test.for([
  ['released', (lock, held) => lock.post('release', held), HOUR_MS],
  ['forced', (lock) => lock.post('force-release'), HOUR_MS],
  ['left to expire', () => {}, 1000],
])('a key that was %s has no storage or alarm after about ten minutes, and its fences go on', async (row) => {
  const [, end, ttlMs] = row;
  const lock = keyObject();
  const startMs = lock.clock.nowMs;
  const held = await lock.post('acquire-for-me', { ttlMs });
  await end(lock, held);
  for (let { alarmAtMs } = await lock.stored(); alarmAtMs; { alarmAtMs } = await lock.stored()) {
    expect(alarmAtMs - startMs).toBeLessThanOrEqual(610_000);
    lock.clock.nowMs = alarmAtMs;
    await lock.evict();
    await lock.ring();
  }
  expect(await lock.stored()).toEqual(NOTHING);
  expect(await lock.tables()).toEqual([]);
  expect((await lock.post('acquire-for-me')).fence).toBeGreaterThan(held.fence);
  expect((await lock.stored()).alarmAtMs).toBe(lock.clock.nowMs + 310_000);
});

test('a socket that stayed open through the clean-up still works', async () => {
  const lock = keyObject();
  const client = await lock.join();
  await client.ask('release', { id: client.reply.id });
  lock.clock.nowMs += 600_000;
  await lock.ring();
  expect(await lock.stored()).toEqual(NOTHING);
  expect(await client.ask('acquire-for-me')).toMatchObject({ status: 'locked' });
});

test('calls that grant nothing store nothing for an unknown key', async () => {
  const lock = keyObject();
  expect(await lock.status()).toEqual({ status: 'ok', key: lock.key, holders: [], waiting: 0, waiters: [] });
  await lock.post('renew', { id: newId() });
  await lock.post('release', { id: newId() });
  await lock.post('force-release');
  await (await lock.open()).close();
  expect(await lock.tables()).toEqual([]);
  expect(await lock.stored()).toEqual(NOTHING);
});
