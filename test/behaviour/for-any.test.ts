import { expect } from 'vitest';
import { abortOf, crowd, failsWith, lineUp, NOBODY } from '../support/lock-checks.ts';
import { COPIED } from '../support/values.ts';
import { onEveryBackend } from './backends.ts';

const nested = (levels: number): unknown => (levels === 0 ? 1 : [nested(levels - 1)]);

const SENT = {
  'no value': undefined,
  false: false,
  zero: 0,
  'an empty string': '',
  'an object': { list: [1, null, 'é😀\u2028'], empty: {} },
  '32 KiB': 'x'.repeat(32 * 1024 - 2),
  '64 levels': nested(64),
  null: null,
  'a Map and NaN': { prices: new Map([['tea', 2n]]), total: Number.NaN },
  'every kind at once': Object.values(COPIED),
};
const LEFT_OUT = {
  'over 32 KiB': 'é'.repeat(16 * 1024),
  '65 levels': nested(65),
  'an instance of a class': new (class Page {})(),
};

onEveryBackend((test, { semaphores }) => {
  test('a free key gives locked', async ({ locks, rival, key }) => {
    expect(await locks.acquireForAny(key)).toMatchObject({ status: 'locked', lease: { key } });
    await failsWith(rival.acquireForAny(key, { waitMs: 0 }), 'timeout');
  });

  test('done goes to every for-any waiter, even from behind a for-me one', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key);
    const forAny = () => rival.acquireForAny(key);
    const [first, forMe, last] = await lineUp(locks, key, forAny, () => rival.acquire(key), forAny);
    expect(await lease.complete({ n: 1 })).toBe(true);
    const outcomes = await Promise.all([first, last]);
    expect(outcomes).toEqual([1, 2].map(() => ({ status: 'done', value: { n: 1 } })));
    expect(outcomes[0].value).not.toBe(outcomes[1].value);
    await forMe;
    expect(await crowd(locks, key)).toEqual({ holding: 1, waiting: 0 });
  });

  test('done carries any value that can be copied and fits, and leaves out the rest', async ({
    locks,
    rival,
    key,
  }) => {
    for (const [name, value] of Object.entries({ ...SENT, ...LEFT_OUT })) {
      const lease = await locks.acquire(key);
      const [waiter] = await lineUp(locks, key, () => rival.acquireForAny(key));
      expect(await lease.complete(value), name).toBe(true);
      expect(await waiter, name).toStrictEqual({ status: 'done', value: name in SENT ? value : undefined });
    }
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  test('done is not kept for a request that comes later', async ({ locks, rival, key }) => {
    await (await locks.acquire(key)).complete('old');
    expect((await rival.acquireForAny(key)).status).toBe('locked');
  });

  test('a plain release hands the work to the next waiter only', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key);
    const forAny = () => rival.acquireForAny(key);
    const [first, second] = await lineUp(locks, key, forAny, forAny);
    await lease.release();
    expect(await lease.complete('after the release')).toBe(false);
    await (await first).lease.complete('mine');
    expect(await second).toEqual({ status: 'done', value: 'mine' });
  });

  test('neither an expiry nor a completion after it gives done', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key, { ttlMs: 500, autoRenew: false });
    const successor = await rival.acquireForAny(key);
    expect(successor.status).toBe('locked');
    const [waiter] = await lineUp(locks, key, () => rival.acquireForAny(key));
    await abortOf(lease);
    expect(await lease.complete('late')).toBe(false);
    await successor.lease.complete('in time');
    expect(await waiter).toEqual({ status: 'done', value: 'in time' });
  });

  test('a completion after a forced release does not give done', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key);
    const forAny = () => rival.acquireForAny(key);
    const [first, second] = await lineUp(locks, key, forAny, forAny);
    await rival.forceRelease(key);
    const successor = await first;
    expect(await lease.complete('forced')).toBe(false);
    await successor.lease.complete('in time');
    expect(await second).toEqual({ status: 'done', value: 'in time' });
  });

  test('done does not wait for minHoldMs', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key, { minHoldMs: 3_600_000 });
    const [waiter] = await lineUp(locks, key, () => rival.acquireForAny(key));
    await lease.complete(1);
    expect(await waiter).toEqual({ status: 'done', value: 1 });
  });

  if (semaphores) {
    test('any one holder of a semaphore can give done', async ({ locks, rival, key }) => {
      const [, second] = await Promise.all([1, 2].map(() => locks.acquire(key, { limit: 2 })));
      const [waiter] = await lineUp(locks, key, () => rival.acquireForAny(key, { limit: 2 }));
      await second.complete('second');
      expect(await waiter).toEqual({ status: 'done', value: 'second' });
    });
  }

  test('singleflight runs the work once for the callers of two clients', async ({ locks, rival, key }) => {
    const never = () => Promise.reject(new Error('The work ran twice.'));
    let followers: Promise<unknown>[] = [];
    const result = await locks.singleflight(key, async () => {
      followers = [
        locks.singleflight(key, never),
        ...(await lineUp(locks, key, () => rival.singleflight(key, never))),
      ];
      return { page: 'Main' };
    });
    expect([result, ...(await Promise.all(followers))]).toEqual([1, 2, 3].map(() => ({ page: 'Main' })));
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  test('singleflight serves stale while the key is busy', async ({ locks, rival, key }) => {
    await locks.acquire(key);
    for (const impatience of [{ waitMs: 0 }, { waitMs: 50 }, { maxQueue: 0 }]) {
      expect(await rival.singleflight(key, () => 'fresh', { ...impatience, stale: () => 'old' })).toBe('old');
    }
  });
});
