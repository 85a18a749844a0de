import { expect } from 'vitest';
import { abortOf, crowd, failsWith, lineUp, untilCrowd } from '../support/lock-checks.ts';
import { onEveryBackend, SURVIVABLE_TTL_MS } from './backends.ts';

const HOUR_MS = 3_600_000;

async function leftMs(locks, key) {
  return (await locks.inspect(key)).holders[0].expiresInMs;
}

onEveryBackend((test) => {
  test('a lease is renewed for as long as it is held', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key, { ttlMs: SURVIVABLE_TTL_MS });
    expect(await rival.tryAcquire(key, { waitMs: SURVIVABLE_TTL_MS + 200 })).toBeNull();
    expect(await lease.release()).toBe(true);
  });

  test('a wait longer than the TTL is not charged to the lease', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key);
    const [waiter] = await lineUp(locks, key, () =>
      rival.acquire(key, { ttlMs: SURVIVABLE_TTL_MS, autoRenew: false }),
    );
    expect(await locks.tryAcquire(key, { waitMs: SURVIVABLE_TTL_MS })).toBeNull();
    const releasedAtMs = performance.now();
    await lease.release();
    await abortOf(await waiter);
    // The client gives a lease up early by its margin: 5% and 20 ms.
    expect(performance.now() - releasedAtMs).toBeGreaterThan(0.94 * SURVIVABLE_TTL_MS);
  });

  test('a lease runs out unprompted, and its holder knows before the next has it', async ({
    locks,
    rival,
    key,
  }) => {
    const askedAtMs = performance.now();
    const lease = await locks.acquire(key, { ttlMs: 500, autoRenew: false });
    const { signal } = lease;
    await rival.acquire(key);
    expect(signal.reason).toMatchObject({ code: 'lease_lost' });
    expect(performance.now() - askedAtMs).toBeGreaterThan(490);
  });

  test('a late release or renewal leaves the successor alone', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key, { ttlMs: 300, autoRenew: false });
    const successor = await rival.acquire(key);
    await failsWith(lease.renew(), 'lease_lost');
    expect(await lease.release()).toBe(false);
    expect(await locks.tryAcquire(key)).toBeNull();
    expect(await successor.release()).toBe(true);
  });

  test('a lease that ran out is gone, though nobody took the key', async ({ locks, key }) => {
    const lease = await locks.acquire(key, { ttlMs: 300, autoRenew: false });
    await untilCrowd(locks, key, { holding: 0 });
    await failsWith(lease.renew({ ttlMs: HOUR_MS }), 'lease_lost');
    expect((await crowd(locks, key)).holding).toBe(0);
  });

  test('a TTL of 0.1 * 3 * 1000 is accepted', async ({ locks, key }) => {
    expect((await locks.acquire(key, { ttlMs: 0.1 * 3 * 1000 })).key).toBe(key);
  });

  test('a renewal keeps the last TTL named, and never brings the end nearer', async ({ locks, key }) => {
    const lease = await locks.acquire(key, { ttlMs: 60_000, autoRenew: false });
    expect(await leftMs(locks, key)).toBeLessThanOrEqual(60_000);
    for (const renewal of [{ ttlMs: HOUR_MS }, undefined, { ttlMs: 100 }]) {
      await lease.renew(renewal);
      expect(await leftMs(locks, key)).toBeGreaterThan(HOUR_MS - 60_000);
    }
    expect(await locks.tryAcquire(key, { waitMs: 200 })).toBeNull();
    expect(await lease.release()).toBe(true);
  });

  test('maxHoldMs ends a lease whose holder hangs', async ({ locks, rival, key }) => {
    const { signal } = await locks.acquire(key, { ttlMs: HOUR_MS, maxHoldMs: 200 });
    await rival.acquire(key);
    expect(signal.reason).toMatchObject({
      code: 'lease_lost',
      message: expect.stringContaining('maxHoldMs'),
    });
  });

  test('minHoldMs keeps the share after a release, and then hands it on', async ({ locks, rival, key }) => {
    const askedAtMs = performance.now();
    expect(await (await locks.acquire(key, { minHoldMs: 600 })).release()).toBe(true);
    await rival.acquire(key);
    expect(performance.now() - askedAtMs).toBeGreaterThan(590);
  });

  test('minHoldMs keeps the share after the lease ran out', async ({ locks, rival, key }) => {
    await abortOf(await locks.acquire(key, { ttlMs: 1500, autoRenew: false, minHoldMs: HOUR_MS }));
    expect(await rival.tryAcquire(key, { waitMs: 300 })).toBeNull();
  });

  test('with minHoldMs, a job on three hosts runs once', async ({ client, key }) => {
    let runs = 0;
    for (const host of [client(), client(), client()]) {
      await host.withLock(key, () => runs++, { waitMs: 0, minHoldMs: HOUR_MS }).catch(() => {});
    }
    expect(runs).toBe(1);
  });

  test('graceMs takes nothing from a holder that is still there', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key, { graceMs: 0 });
    expect(await rival.tryAcquire(key, { waitMs: 200 })).toBeNull();
    expect(await lease.release()).toBe(true);
  });
});
