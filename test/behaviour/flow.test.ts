import { expect } from 'vitest';
import { crowd, failsWith, lineUp } from '../support/lock-checks.ts';
import { onEveryBackend } from './backends.ts';

const HOUR_MS = 3_600_000;
const TEN_AN_HOUR = { rate: 10, perMs: HOUR_MS };

onEveryBackend((test, { records, caps }) => {
  test('a head start passes those who came less than that long before', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key);
    const order = [];
    const turn = (client, name, headStartMs?) => () =>
      client.withLock(key, () => order.push(name), { headStartMs });
    const calls = await lineUp(
      locks,
      key,
      turn(rival, 'plain'),
      turn(locks, 'first', 60_000),
      turn(rival, 'second', 60_000),
    );
    await lease.release();
    await Promise.all(calls);
    expect(order).toEqual(['first', 'second', 'plain']);
  });

  if (records) {
    test('two clients share one rate, and a refusal spends nothing', async ({ locks, rival, key }) => {
      await locks.throttle(key, { ...TEN_AN_HOUR, cost: 6 });
      const refused = await failsWith(rival.throttle(key, { ...TEN_AN_HOUR, cost: 5, waitMs: 0 }), 'timeout');
      expect(refused.retryAfterMs).toBeGreaterThan(HOUR_MS / 2);
      await rival.throttle(key, { ...TEN_AN_HOUR, cost: 4, waitMs: 0 });
      expect((await locks.inspect(key)).rate).toEqual({ spent: 10, perMs: HOUR_MS });
      await failsWith(locks.throttle(key, { ...TEN_AN_HOUR, cost: 11 }), 'invalid');
    });

    test('waiters are served as the window moves on, and no sooner', async ({ locks, rival, key }) => {
      const startMs = performance.now();
      await Promise.all(
        [locks, rival, locks, rival].map((each) => each.throttle(key, { rate: 1, perMs: 200 })),
      );
      expect(performance.now() - startMs).toBeGreaterThanOrEqual(595);
    });

    test('settle corrects a cost in either direction, and admits a waiter', async ({ locks, rival, key }) => {
      const estimate = await locks.throttle(key, { ...TEN_AN_HOUR, cost: 10 });
      const [waiter] = await lineUp(locks, key, () =>
        rival.throttle(key, { ...TEN_AN_HOUR, cost: 3, waitMs: Infinity }),
      );
      await estimate.settle(2);
      await (await waiter).settle(7);
      expect((await locks.inspect(key)).rate.spent).toBe(9);
    });
  } else {
    test('a rate is refused', async ({ locks, key }) => {
      await failsWith(locks.throttle(key, TEN_AN_HOUR), 'invalid');
    });
  }

  if (!caps) {
    test('a cap is refused', async ({ locks, key }) => {
      await failsWith(locks.setLimit(key, 1), 'invalid');
    });
    return;
  }

  test('a cap of 0 pauses a key, says why, and ends no lease', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key);
    await rival.setLimit(key, 0, { reason: 'incident 7' });
    expect(await lease.release()).toBe(true);
    await failsWith(locks.acquire(key, { waitMs: 0 }), 'timeout', 'incident 7');
    expect((await locks.inspect(key)).cap).toEqual({ limit: 0, expiresInMs: null, reason: 'incident 7' });
    const [waiter] = await lineUp(locks, key, () => locks.acquire(key));
    await rival.setLimit(key, null);
    await waiter;
  });

  test('a single flight, which keeps its own deadline, is told of a cap too', async ({ locks, key }) => {
    await locks.setLimit(key, 0, { reason: 'incident 7' });
    const flight = locks.singleflight(key, () => 'ran', { waitMs: 1 });
    await failsWith(flight, 'timeout', 'incident 7');
  });

  test('a cap never widens a mutex', async ({ locks, rival, key }) => {
    await rival.setLimit(key, 5);
    await locks.acquire(key);
    expect(await rival.tryAcquire(key)).toBeNull();
  });

  test('a cap with forMs ends by itself, and admits its waiter', async ({ locks, rival, key }) => {
    await rival.setLimit(key, 0, { forMs: HOUR_MS });
    const [waiter] = await lineUp(locks, key, () => locks.acquire(key));
    await rival.setLimit(key, 0, { forMs: 200 });
    await waiter;
    expect(await crowd(locks, key)).toEqual({ holding: 1, waiting: 0 });
  });

  if (!records) return;

  test('a cap lowers a rate', async ({ locks, rival, key }) => {
    await rival.setLimit(key, 1);
    await locks.throttle(key, TEN_AN_HOUR);
    await failsWith(locks.throttle(key, { ...TEN_AN_HOUR, waitMs: 0 }), 'timeout');
  });
});
