import { describe, expect, vi } from 'vitest';
import { memory } from '../../sdk/index.ts';
import { testBackend } from '../../sdk/testing.ts';
import { crowd, failsWith, NOBODY } from '../support/lock-checks.ts';
import { advance, test as clockTest, follow, inTime } from './clock-test.ts';

const HOUR_MS = 3_600_000;

describe.each([memory, testBackend].map((make) => ({ name: make.name, make })))('$name', ({ make }) => {
  const test = clockTest.extend({
    backend: async ({ backend: _ }, use) => use(make()),
  });

  test('a lease lasts 10 s by default, and its holder knows first', async ({ locks, rival, events, key }) => {
    const { signal } = await locks.acquire(key, { autoRenew: false });
    const next = follow(rival.acquire(key));
    await advance(9000);
    expect(signal.aborted).toBe(false);
    await advance(999);
    expect([signal.aborted, next.state]).toEqual([true, 'pending']);
    await advance(1);
    expect(next.state).toBe('resolved');
    expect(events).toEqual([{ type: 'lost', key, error: signal.reason }]);
  });

  test('a wait lasts 30 s by default', async ({ locks, rival, key }) => {
    await locks.acquire(key);
    const waiter = follow(rival.acquire(key));
    await advance(29_999);
    expect(waiter.state).toBe('pending');
    await advance(1);
    expect(waiter.error).toMatchObject({ code: 'timeout' });
  });

  test('a holder renews, and waiters keep their places, for days', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key, { ttlMs: HOUR_MS });
    const first = follow(rival.acquire(key, { waitMs: Infinity, autoRenew: false }));
    await advance(HOUR_MS);
    const second = follow(rival.acquire(key, { waitMs: 100 * HOUR_MS }));
    await advance(72 * HOUR_MS);
    expect(await lease.release()).toBe(true);
    await advance(9000);
    expect([first.value?.signal.aborted, second.state]).toEqual([false, 'pending']);
  });

  test('the shortest TTL can be kept alive', async ({ locks, key }) => {
    const lease = await locks.acquire(key, { ttlMs: 100 });
    await advance(10_000);
    expect(await lease.release()).toBe(true);
  });

  test('minHoldMs and maxHoldMs count from the grant', async ({ locks, rival, key }) => {
    const blocker = await rival.acquire(key);
    const waiter = locks.acquire(key, { maxHoldMs: 20_000, minHoldMs: 25_000 });
    await advance(15_000);
    await blocker.release();
    const { signal } = await waiter;
    const next = follow(rival.acquire(key));
    await advance(19_999);
    expect(signal.aborted).toBe(false);
    await advance(5000);
    expect([signal.aborted, next.state]).toEqual([true, 'pending']);
    await advance(1);
    expect(next.state).toBe('resolved');
  });

  test('one waitMs covers all the keys of a call', async ({ locks, rival }) => {
    const [a] = [await rival.acquire('a'), await rival.acquire('b')];
    const all = follow(locks.acquireAll(['a', 'b'], { waitMs: 1000 }));
    await advance(700);
    await a.release();
    await advance(299);
    expect(all.state).toBe('pending');
    await advance(1);
    expect(all.error).toMatchObject({ code: 'timeout' });
    expect(await crowd(rival, 'a')).toEqual(NOBODY);
  });

  test('a call takes 64 keys', async ({ locks }) => {
    const keys = Array.from({ length: 64 }, (_, at) => `key ${at}`);
    expect((await locks.acquireAll(keys)).keys).toEqual(keys.toSorted());
  });

  test('a key has at most 1,000 holders and 1,000 for-any waiters', async ({ locks, key }) => {
    const readers = Array.from({ length: 1001 }, () => follow(locks.acquire(key, { shared: true })));
    const forAny = Array.from({ length: 1001 }, () => follow(locks.acquireForAny(key)));
    await advance(0);
    expect(readers.at(-1)?.state).toBe('pending');
    expect(forAny.at(-1)?.error).toMatchObject({ code: 'queue_full' });
    expect(await crowd(locks, key)).toEqual({ holding: 1000, waiting: 1001 });
    expect((await locks.inspect(key)).waiters).toHaveLength(100);
  });

  test('a jump of the wall clock ends no lease or wait, and lowers no fence', async ({
    locks,
    rival,
    key,
  }) => {
    const lease = await locks.acquire(key);
    const waiter = rival.acquire(key);
    for (const jumpMs of [24 * HOUR_MS, -48 * HOUR_MS]) {
      vi.setSystemTime(Date.now() + jumpMs);
      await advance(6000);
    }
    expect(await lease.release()).toBe(true);
    const second = await waiter;
    await second.release();
    await advance(HOUR_MS);
    expect(second.fence).toBeGreaterThan(lease.fence);
    expect((await locks.acquire(key)).fence).toBeGreaterThan(second.fence);
  });

  test('an idle client leaves no timer behind', async ({ locks, key }) => {
    await locks.withLock(key, () => failsWith(inTime(locks.acquire(key, { waitMs: 5 })), 'timeout'));
    await advance(600_000);
    expect(vi.getTimerCount()).toBe(0);
  });

  test('a key that was idle does not depend on a timer of an earlier fake clock', async ({
    locks,
    rival,
    key,
  }) => {
    const { fence } = await locks.withLock(key, (lease) => lease, { ttlMs: 100 });
    vi.clearAllTimers();
    await locks.acquire(key, { ttlMs: 1000, autoRenew: false });
    const next = follow(rival.acquire(key));
    await advance(1001);
    expect(next.value?.fence).toBeGreaterThan(fence as number);
  });

  test('two backends do not contend', async ({ locks, client, key }) => {
    await locks.acquire(key);
    expect(await client({ backend: make() }).tryAcquire(key)).not.toBeNull();
  });
});
