// How the real object stores and wakes for `once`, caps and rates.
import { runInDurableObject } from 'cloudflare:test';
import { env } from 'cloudflare:workers';
import { expect, test, vi } from 'vitest';
import { MAX_IDS_PER_SOCKET } from '../../src/protocol/limits.ts';
import { HOUR_MS } from '../support/wire.ts';
import { keyObject } from './key-object.ts';

const DAY_MS = 24 * HOUR_MS;
const formats = async (lock) => Object.values((await lock.stored()).rows).map(({ format }) => format);
const attachmentFormats = (lock) =>
  runInDurableObject(env.LOCKS.getByName(lock.key), (_, state) =>
    state.getWebSockets().map((socket) => socket.deserializeAttachment().format),
  );

/** Returns a list that grows with each write that Cloudflare bills. */
async function countWrites(lock) {
  const writes = [];
  await lock.inside((storage) => {
    for (const [owner, name] of [
      [storage.kv, 'put'],
      [storage, 'setAlarm'],
      [storage, 'deleteAll'],
    ]) {
      const write = owner[name].bind(owner);
      vi.spyOn(owner, name).mockImplementation((...args) => writes.push(name) && write(...args));
    }
  });
  return writes;
}

/** Rings each alarm at its time until none is set, and returns how many there were. */
async function ringAll(lock) {
  for (let count = 0; ; count++) {
    const { alarmAtMs } = await lock.stored();
    if (alarmAtMs === null) return count;
    lock.clock.nowMs = alarmAtMs;
    await lock.ring();
  }
}

// These are the figures in docs/performance.md.
test('a once costs five rows and two alarms from first to last, and a repeat no write', async () => {
  const lock = keyObject();
  const writes = await countWrites(lock);
  await lock.post('release', { ...(await lock.post('acquire-once')), done: true, value: 7 });
  const endMs = lock.clock.nowMs + DAY_MS;
  expect(await lock.post('acquire-once')).toMatchObject({ status: 'done', value: 7 });
  expect(writes).toEqual(['put', 'setAlarm', 'put']);
  expect(await ringAll(lock)).toBe(2);
  expect(writes.slice(3)).toEqual(['setAlarm', 'deleteAll']);
  expect(lock.clock.nowMs).toBe(endMs);
  expect(await lock.tables()).toEqual([]);
});

test('a success that could not be stored is not told, and can be sent again', async () => {
  const lock = keyObject();
  const success = { ...(await lock.post('acquire-once')), done: true, value: 7 };
  const waiter = await lock.join({}, 'acquire-once');
  await lock.inside(({ kv }) => {
    vi.spyOn(kv, 'put').mockImplementationOnce(() => {
      throw new Error('disk full');
    });
  });
  expect(await lock.post('release', success)).toMatchObject({ status: 'unavailable' });
  expect(await waiter.say('ping')).toBe('pong');
  expect(await lock.post('release', success)).toEqual({ status: 'released' });
  expect(await waiter.next()).toMatchObject({ status: 'done', value: 7 });
});

test('the newest records count, whichever slot was written last, and plain locks stay in format 1', async () => {
  const lock = keyObject();
  const holders = [];
  for (let count = 0; count < 3; count++) holders.push(await lock.post('acquire-for-me', { limit: 3 }));
  expect(await formats(lock)).toEqual([1, 1, 1]);
  for (const [at, limit] of [5, 4, null].entries()) {
    await lock.post('set-limit', { limit });
    await lock.evict();
    expect((await lock.status()).cap?.limit ?? null).toBe(limit);
    await lock.post('release', holders[at]);
    await lock.evict();
    const { cap, holders: left } = await lock.status();
    expect([cap?.limit ?? null, left.length]).toEqual([limit, 2 - at]);
  }
});

test('a cap with no end is never erased, and its key is once it is lifted', async () => {
  const lock = keyObject();
  await lock.post('release', await lock.post('acquire-for-me'));
  await lock.post('set-limit', { limit: 0 });
  await ringAll(lock);
  expect(await formats(lock)).toEqual([2]);
  await lock.post('set-limit', { limit: null });
  await ringAll(lock);
  expect(await lock.tables()).toEqual([]);
});

test('a row of format 2 opens', async () => {
  const lock = keyObject();
  const { nowMs } = lock.clock;
  const untilMs = nowMs + 1000;
  const records = {
    once: {
      attempts: 2,
      fingerprint: 'a',
      id: null,
      retainMs: 1000,
      untilMs,
      success: { atMs: nowMs, value: 7 },
    },
    cap: { limit: 3, untilMs: null, reason: 'why' },
    rate: { perMs: 1000, perUntilMs: untilMs, spends: [[nowMs, 2]], droppedUntilMs: 0, recent: [], untilMs },
  };
  await lock.inside(({ kv }) =>
    kv.put('slot:0', { format: 2, serial: 1, lastFence: 1, usedAtMs: nowMs, holder: null, records }),
  );
  await lock.evict();
  expect(await lock.status()).toMatchObject({ once: { attempts: 2 }, cap: { limit: 3 }, rate: { spent: 2 } });
  expect(await lock.post('acquire-once', { fingerprint: 'a' })).toMatchObject({ value: 7 });
});

test("a socket is in format 3 only while it waits for a once, and the wait outlives the object's memory", async () => {
  const lock = keyObject();
  const texts = { fingerprint: '\ufeffé', owner: 'ā' };
  const attempt = await lock.post('acquire-once', texts);
  const waiter = await lock.join(texts, 'acquire-once');
  expect(await attachmentFormats(lock)).toEqual([3]);
  await lock.evict();
  expect((await lock.status()).waiters).toMatchObject([{ owner: 'ā', mode: 'once' }]);
  expect(await waiter.ask('acquire-once', { fingerprint: 'other' })).toMatchObject({ status: 'mismatch' });
  expect(await attachmentFormats(lock)).toEqual([3]);
  await lock.post('release', { ...attempt, done: true, value: 7 });
  expect(await waiter.next()).toMatchObject({ ref: 1, status: 'done', value: 7 });
  expect(await attachmentFormats(lock)).toEqual([2]);
});

test('a socket has room for its most waiters, each as large as can be', async () => {
  const lock = keyObject();
  // One wide character makes the platform store each of the others in two bytes.
  const wide = (bytes) => 'ā'.padEnd(bytes - 1, 'x');
  const fingerprint = wide(128);
  await lock.post('acquire-once', { fingerprint });
  const socket = await lock.open();
  await runInDurableObject(env.LOCKS.getByName(lock.key), (_, state) => {
    const [server] = state.getWebSockets();
    server.serializeAttachment({ ...server.deserializeAttachment(), key: wide(1024) });
  });
  await lock.evict();
  for (let count = 0; count < MAX_IDS_PER_SOCKET; count++) {
    const fields = { fingerprint, owner: wide(128), ref: wide(64), id: `${count}`.padEnd(64, 'x') };
    const terms = {
      headStartMs: 1000,
      graceMs: HOUR_MS,
      minHoldMs: HOUR_MS,
      ttlMs: HOUR_MS,
      retainMs: 30 * DAY_MS,
    };
    expect(await socket.ask('acquire-once', { ...fields, ...terms })).toMatchObject({ status: 'queued' });
  }
});

test("a throttle's waiters are woken with no alarm, for one row each", async () => {
  const lock = keyObject();
  const terms = { rate: 1, perMs: 20 };
  await lock.post('throttle', terms);
  const waiters = [await lock.join(terms, 'throttle'), await lock.join(terms, 'throttle')];
  expect(await attachmentFormats(lock)).toEqual([3, 3]);
  const writes = await countWrites(lock);
  for (const waiter of waiters) {
    lock.clock.nowMs += 21;
    expect(await waiter.next()).toMatchObject({ status: 'spent' });
  }
  expect(writes).toEqual(['put', 'put']);
});

test('for a long wait the object sleeps, and an alarm comes early to start the timer', async () => {
  const lock = keyObject();
  const terms = { rate: 1, perMs: 60_000, waitMs: 120_000 };
  const { atMs } = await lock.post('throttle', terms);
  const waiter = await lock.join(terms, 'throttle');
  const { alarmAtMs } = await lock.stored();
  expect(alarmAtMs - atMs).toSatisfy((ms) => ms > 50_000 && ms < 60_000);
  await lock.evict();
  lock.clock.nowMs = atMs + 59_990;
  await lock.ring();
  // This one is in case the timer is lost.
  expect((await lock.stored()).alarmAtMs).toBeLessThan(atMs + 70_000);
  // A silent waiter would be passed over. A bad frame counts as heard, and steps nothing.
  await waiter.say('{}');
  lock.clock.nowMs = atMs + 60_001;
  expect(await waiter.next()).toMatchObject({ status: 'spent' });
});
