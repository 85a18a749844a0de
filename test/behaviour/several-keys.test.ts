import { setImmediate } from 'node:timers/promises';
import { expect } from 'vitest';
import { abortOf, crowd, failsWith, lineUp, NOBODY, untilCrowd } from '../support/lock-checks.ts';
import { onEveryBackend, SURVIVABLE_TTL_MS } from './backends.ts';

const HOUR_MS = 3_600_000;
const under = (key: string, endings: Iterable<string>) => [...endings].map((ending) => key + ending);

onEveryBackend((test, { scope, fences, semaphores }) => {
  test('a lease on several keys holds each, and frees each', async ({ locks, rival, key }) => {
    const [a, b, c] = under(key, 'abc');
    const lease = await locks.acquireAll([c, a, b, a]);
    expect(lease).toMatchObject({ keys: [a, b, c], scope });
    for (const each of lease.keys) {
      expect(await rival.tryAcquire(each)).toBeNull();
      expect(lease.fenceOf(each)).toBe(fences ? (await rival.inspect(each)).holders[0].fence : null);
    }
    await failsWith((async () => lease.fenceOf('another'))(), 'invalid', 'another');
    expect(await lease.release()).toBe(true);
    for (const each of lease.keys) expect(await crowd(locks, each)).toEqual(NOBODY);
  });

  test('keys are taken in the order of their UTF-8 bytes', async ({ locks, rival, key }) => {
    // By UTF-16 code units, the emoji would come first.
    const [first, busy, last] = under(key, ['\uff5e', '😀', '😁']);
    const blocker = await rival.acquire(busy);
    const [all] = await lineUp(locks, busy, () => locks.acquireAll([last, busy, first]));
    expect(await crowd(locks, first)).toEqual({ holding: 1, waiting: 0 });
    await untilCrowd(locks, last, NOBODY);
    await blocker.release();
    expect((await all).keys).toEqual([first, busy, last]);
  });

  test('calls that name the keys in opposite orders do not deadlock', async ({ locks, rival, key }) => {
    const busy = new Set<string>();
    const work = async ({ keys }) => {
      expect(keys.filter((each) => busy.has(each))).toEqual([]);
      for (const each of keys) busy.add(each);
      await setImmediate();
      for (const each of keys) busy.delete(each);
    };
    const orders = ['ab', 'ba', 'bc', 'cb', 'ca', 'ac', 'abc', 'cba'];
    await Promise.all(
      [locks, rival].flatMap((each) => orders.map((keys) => each.withLock(under(key, keys), work))),
    );
  });

  for (const [code, options] of [
    ['timeout', { waitMs: 0 }],
    ['timeout', { waitMs: 200 }],
    ['queue_full', { maxQueue: 0 }],
  ] as const) {
    test(`failing with ${JSON.stringify(options)} frees the rest, despite minHoldMs`, async ({
      locks,
      rival,
      key,
    }) => {
      const [a, b, c] = under(key, 'abc');
      await rival.acquire(b);
      await failsWith(
        locks.acquireAll([a, b, c], { ...options, ttlMs: HOUR_MS, minHoldMs: HOUR_MS }),
        code,
        b,
      );
      await rival.acquireAll([a, c]);
    });
  }

  test('an abort gives back the keys taken so far', async ({ locks, rival, key }) => {
    const [a, b] = under(key, 'ab');
    const stop = new AbortController();
    await rival.acquire(b);
    const [all] = await lineUp(locks, b, () =>
      locks.acquireAll([a, b], { signal: stop.signal, ttlMs: HOUR_MS }),
    );
    stop.abort('enough');
    await expect(all).rejects.toBe('enough');
    await rival.acquire(a);
  });

  test('keys taken so far are kept alive, even without autoRenew', async ({ locks, rival, key }) => {
    const [a, b] = under(key, 'ab');
    const blocker = await rival.acquire(b);
    const [all] = await lineUp(locks, b, () =>
      locks.acquireAll([a, b], { ttlMs: SURVIVABLE_TTL_MS, autoRenew: false }),
    );
    expect(await rival.tryAcquire(a, { waitMs: SURVIVABLE_TTL_MS + 200 })).toBeNull();
    await blocker.release();
    expect(await (await all).release()).toBe(true);
  });

  test('each key may have a share of its own', async ({ locks, rival, key }) => {
    const [read, write] = under(key, 'ab');
    await locks.acquireAll([{ key: read, shared: true }, write]);
    expect(await rival.tryAcquire(read, { shared: true })).not.toBeNull();
    expect(await rival.tryAcquire(write, { shared: true })).toBeNull();
  });

  if (semaphores) {
    test("a key's own limit and weight win over the call's", async ({ locks, key }) => {
      const [a, b] = under(key, 'ab');
      await locks.acquireAll([a, { key: b, limit: 5, weight: 4 }], { limit: 2 });
      expect((await locks.inspect(a)).holders).toMatchObject([{ limit: 2, weight: 1 }]);
      expect((await locks.inspect(b)).holders).toMatchObject([{ limit: 5, weight: 4 }]);
    });
  }

  test('losing one key loses the lease, and its release frees the others', async ({ locks, rival, key }) => {
    const [a, b] = under(key, 'ab');
    const lease = await locks.acquireAll([a, b]);
    const [waiter] = await lineUp(locks, a, () => rival.acquireForAny(a));
    await rival.forceRelease(b);
    await failsWith(lease.renew(), 'lease_lost');
    expect((await abortOf(lease)).message).toContain(b);
    expect(await lease.complete('half done')).toBe(false);
    expect((await waiter).status).toBe('locked');
  });

  test('a renewal and a completion reach every key', async ({ locks, rival, key }) => {
    const lease = await locks.acquireAll(under(key, 'ab'));
    await lease.renew({ ttlMs: HOUR_MS });
    const waiters = [];
    for (const each of lease.keys) {
      expect((await locks.inspect(each)).holders[0].expiresInMs).toBeGreaterThan(HOUR_MS / 2);
      waiters.push(...(await lineUp(locks, each, () => rival.acquireForAny(each))));
    }
    await lease.complete(7);
    expect(await Promise.all(waiters)).toEqual([1, 2].map(() => ({ status: 'done', value: 7 })));
  });

  if (fences) {
    test('a lease on several keys can be detached and resumed', async ({ locks, rival, key }) => {
      const lease = await locks.acquireAll(under(key, 'ab'), { ttlMs: HOUR_MS });
      const resumed = await rival.resume(lease.detach());
      expect(resumed.keys).toEqual(lease.keys);
      expect(resumed.keys.map(resumed.fenceOf)).toEqual(lease.keys.map(lease.fenceOf));
      expect(await resumed.release()).toBe(true);
      await locks.acquireAll(lease.keys, { waitMs: 0 });
    });
  }
});
