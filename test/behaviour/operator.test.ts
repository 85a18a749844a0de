import { hostname } from 'node:os';
import { expect } from 'vitest';
import { abortOf, crowd, failsWith, lineUp } from '../support/lock-checks.ts';
import { onEveryBackend, SURVIVABLE_TTL_MS } from './backends.ts';

const HOUR_MS = 3_600_000;

onEveryBackend((test, { fences, notices }) => {
  test('an unused key shows nobody, and has nothing to force', async ({ locks, key }) => {
    expect(await locks.inspect(key)).toEqual({ key, holders: [], waiting: 0, waiters: [] });
    expect(await locks.forceRelease(key)).toBe(0);
  });

  test('inspect shows holders and waiters, and no id', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key, { owner: '<b>"é"' });
    await lineUp(
      locks,
      key,
      () => rival.acquireForAny(key, { owner: 'second' }),
      () => rival.acquire(key),
    );
    const number = expect.any(Number);
    const fence = lease.fence ?? number;
    expect(await rival.inspect(key)).toEqual({
      key,
      holders: [{ owner: '<b>"é"', fence, weight: 1, limit: 1, heldMs: number, expiresInMs: number }],
      waiting: 2,
      waiters: [
        { owner: 'second', mode: 'any', weight: 1, waitedMs: number },
        { owner: `${hostname().slice(0, 40)}:${process.pid}`, mode: 'me', weight: 1, waitedMs: number },
      ],
    });
  });

  test('a forced release ends every lease, and admits the next waiter', async ({ locks, rival, key }) => {
    const readers = await Promise.all([1, 2].map(() => locks.acquire(key, { shared: true, ttlMs: HOUR_MS })));
    const [writer] = await lineUp(locks, key, () => rival.acquire(key));
    expect(await rival.forceRelease(key)).toBe(2);
    await writer;
    await failsWith(readers[0].renew(), 'lease_lost', 'force');
    expect(readers[0].signal.aborted).toBe(true);
    expect(await readers[1].release()).toBe(false);
    expect(await crowd(locks, key)).toEqual({ holding: 1, waiting: 0 });
  });

  test('a forced release ends a holder that hangs while its client renews', async ({ locks, rival, key }) => {
    const hang = async (lease) => {
      await rival.forceRelease(key);
      await abortOf(lease);
    };
    await failsWith(
      locks.withLock(key, hang, { ttlMs: notices ? HOUR_MS : SURVIVABLE_TTL_MS }),
      'lease_lost',
      'force',
    );
  });

  test('a forced release overrides minHoldMs', async ({ locks, rival, key }) => {
    await (await locks.acquire(key, { minHoldMs: HOUR_MS })).release();
    expect(await rival.forceRelease(key)).toBe(1);
    expect(await rival.tryAcquire(key)).not.toBeNull();
  });

  if (!fences) return;

  test('a fence picks the one lease to force', async ({ locks, rival, key }) => {
    const [stuck, healthy] = await Promise.all([1, 2].map(() => locks.acquire(key, { shared: true })));
    expect(await rival.forceRelease(key, stuck.fence)).toBe(1);
    expect(await rival.forceRelease(key, stuck.fence)).toBe(0);
    expect(await stuck.release()).toBe(false);
    expect(await healthy.release()).toBe(true);
  });

  test('a forced release by fence overrides minHoldMs too', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key, { minHoldMs: HOUR_MS });
    await lease.release();
    expect(await rival.forceRelease(key, lease.fence)).toBe(1);
    expect(await rival.tryAcquire(key)).not.toBeNull();
  });
});
