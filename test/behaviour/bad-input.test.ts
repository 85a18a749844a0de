import { expect, vi } from 'vitest';
import { crowd, failsWith, NOBODY } from '../support/lock-checks.ts';
import { onEveryBackend } from './backends.ts';

const DAY_MS = 86_400_000;

const BAD_KEYS = [
  '',
  'x'.repeat(1025),
  'é'.repeat(513),
  'lone \ud800',
  42,
  null,
  undefined,
  {},
  Symbol('key'),
];

/** The field that the error must name, and its bad values. */
const BAD_OPTIONS = {
  limit: [0, -1, 1.5, 1001, Number.NaN, Infinity, 'many', true, 2n],
  weight: [0, 2, 0.5],
  shared: ['yes', 1],
  waitMs: [-1, Number.NaN, '5s', new Date()],
  ttlMs: [0, 99, DAY_MS + 1, Infinity, Number.NaN, '', [1000]],
  graceMs: [-1, DAY_MS + 1],
  minHoldMs: [-1, DAY_MS + 1],
  maxQueue: [-1, 0.5, 10_001],
  maxHoldMs: [-1, Number.NaN],
  owner: ['é'.repeat(65), 7],
  signal: [new AbortController(), true],
  autoRenew: ['no'],
  onQueued: ['log'],
  failsafe: ['allow', true],
  minScope: ['world'],
  ttl: [1000],
  id: ['0123456789abcdef'],
};

/** Every call that takes a key and options. */
function callsOf(locks, work) {
  return [
    (key, options?) => locks.acquire(key, options),
    (key, options?) => locks.tryAcquire(key, options),
    (key, options?) => locks.acquireForAny(key, options),
    (key, options?) => locks.acquireAll([key], options),
    (key, options?) => locks.withLock(key, work, options),
    (key, options?) => locks.singleflight(key, work, options),
  ];
}

onEveryBackend((test, { semaphores }) => {
  test('every call refuses a bad key', async ({ client }) => {
    const locks = client({ failsafe: 'grant' });
    for (const call of [...callsOf(locks, vi.fn()), locks.inspect, locks.forceRelease]) {
      for (const key of BAD_KEYS) await failsWith(call(key), 'invalid', 'key');
    }
  });

  test('every call refuses a bad option by name, and takes nothing', async ({ client, key }) => {
    const locks = client({ failsafe: 'grant' });
    const work = vi.fn();
    for (const call of callsOf(locks, work)) {
      for (const [name, values] of Object.entries(BAD_OPTIONS)) {
        for (const value of values) await failsWith(call(key, { [name]: value }), 'invalid', name);
      }
      await failsWith(call(key, { shared: true, limit: 2 }), 'invalid', 'shared');
      await failsWith(call(key, { shared: true, weight: 2 }), 'invalid', 'weight');
      await failsWith(call(key, { limit: 2, weight: 3 }), 'invalid', 'weight');
      await failsWith(call(key, 5000), 'invalid', 'options');
    }
    expect(work).not.toHaveBeenCalled();
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  test('null and undefined mean absent', async ({ locks, key }) => {
    for (const nothing of [null, undefined]) {
      const options = Object.fromEntries(Object.keys(BAD_OPTIONS).map((name) => [name, nothing]));
      expect(await locks.withLock(key, () => 'ran', options)).toBe('ran');
      expect(await locks.withLock(key, () => 'ran', nothing)).toBe('ran');
    }
  });

  test('the top of each range is accepted', async ({ locks, key }) => {
    const share = semaphores ? { limit: 1000, weight: 1000 } : {};
    const times = { ttlMs: DAY_MS, graceMs: DAY_MS, minHoldMs: DAY_MS, maxHoldMs: Infinity };
    const lease = await locks.acquire(key, { ...share, ...times, maxQueue: 10_000, owner: 'é'.repeat(64) });
    expect(await lease.release()).toBe(true);
  });

  test('a bad list of keys is refused before any is taken', async ({ locks, key }) => {
    const tooMany = Array.from({ length: 65 }, (_, at) => `${key}${at}`);
    const lists = [
      [],
      tooMany,
      key,
      new Set([key]),
      [key, ''],
      [key, { key, shared: true }],
      [{ key, ttlMs: 500 }],
    ];
    for (const keys of lists) await failsWith(locks.acquireAll(keys), 'invalid', 'keys');
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  test('work that is no function is refused before the lock is taken', async ({ locks, key }) => {
    await failsWith(locks.withLock(key, Promise.resolve(), { minHoldMs: DAY_MS }), 'invalid', 'work');
    await failsWith(locks.singleflight(key, undefined, { minHoldMs: DAY_MS }), 'invalid', 'work');
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  test('a bad renewal, fence or ticket costs no lease', async ({ locks, key }) => {
    const lease = await locks.acquire(key);
    for (const options of [{ ttlMs: 99 }, { ttl: 5000 }])
      await failsWith(lease.renew(options), 'invalid', 'ttl');
    for (const fence of [null, 0, 1.5, 'all'])
      await failsWith(locks.forceRelease(key, fence), 'invalid', `Lock "${key}": fence`);
    for (const ticket of ['', key, undefined, lease])
      await failsWith(locks.resume(ticket), 'invalid', 'ticket');
    expect(await lease.release()).toBe(true);
  });
});
