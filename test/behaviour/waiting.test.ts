import { expect, vi } from 'vitest';
import { crowd, eventually, failsWith, lineUp, NOBODY, untilCrowd } from '../support/lock-checks.ts';
import { onEveryBackend } from './backends.ts';

onEveryBackend((test, { semaphores, positions }) => {
  test('waiters are served in the order that they came', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key);
    const served: number[] = [];
    const calls = [0, 1, 2, 3, 4].map(
      (n) => () => (n % 2 ? locks : rival).withLock(key, () => served.push(n)),
    );
    const waiters = await lineUp(locks, key, ...calls);
    await lease.release();
    await Promise.all(waiters);
    expect(served).toEqual([0, 1, 2, 3, 4]);
  });

  test('a reader does not pass a waiting writer, though it would fit', async ({ locks, rival, key }) => {
    const read = () => locks.acquire(key, { shared: true });
    const reader = await read();
    const [writer, lateReader] = await lineUp(locks, key, () => rival.acquire(key), read);
    expect(await locks.tryAcquire(key, { shared: true })).toBeNull();
    await reader.release();
    const lease = await writer;
    expect(await crowd(locks, key)).toEqual({ holding: 1, waiting: 1 });
    await lease.release();
    await lateReader;
  });

  test('those behind a waiter that gives up are admitted if they fit', async ({ locks, rival, key }) => {
    const read = () => locks.acquire(key, { shared: true });
    const stop = new AbortController();
    await read();
    const [, reader] = await lineUp(locks, key, () => rival.acquire(key, { signal: stop.signal }), read);
    stop.abort();
    await reader;
    expect(await crowd(locks, key)).toEqual({ holding: 2, waiting: 0 });
  });

  if (semaphores) {
    test('a light request does not pass a heavy waiter', async ({ locks, rival, key }) => {
      await locks.acquire(key, { limit: 3 });
      await lineUp(locks, key, () => rival.acquire(key, { limit: 3, weight: 3 }));
      expect(await locks.tryAcquire(key, { limit: 3 })).toBeNull();
    });
  }

  test('a wait ends in timeout, no sooner than waitMs, and leaves the queue', async ({
    locks,
    rival,
    key,
  }) => {
    await locks.acquire(key);
    const startedAtMs = performance.now();
    await failsWith(rival.acquire(key, { waitMs: 300 }), 'timeout', key);
    expect(performance.now() - startedAtMs).toBeGreaterThan(290);
    await untilCrowd(locks, key, { holding: 1, waiting: 0 });
  });

  test('a refusal names the holder', async ({ locks, rival, key }) => {
    await locks.acquire(key, { owner: 'web-3' });
    await failsWith(rival.acquire(key, { waitMs: 0 }), 'timeout', 'web-3');
  });

  for (const waitMs of [2 ** 31, Infinity]) {
    test(`a wait of ${waitMs} ms is served like any other`, async ({ locks, rival, key }) => {
      const lease = await locks.acquire(key);
      const [waiter] = await lineUp(locks, key, () => rival.acquire(key, { waitMs }));
      await lease.release();
      expect((await waiter).key).toBe(key);
    });
  }

  test('maxQueue counts waiters, and comes before a timeout', async ({ locks, rival, key }) => {
    await locks.acquire(key, { maxQueue: 0 });
    await failsWith(rival.acquire(key, { maxQueue: 0 }), 'queue_full');
    await failsWith(rival.acquire(key, { maxQueue: 1, waitMs: 0 }), 'timeout');
    await lineUp(locks, key, () => rival.acquire(key, { maxQueue: 1 }));
    await failsWith(rival.acquire(key, { maxQueue: 1 }), 'queue_full', key);
    await failsWith(rival.acquire(key, { maxQueue: 1, waitMs: 0 }), 'queue_full');
    expect(await rival.tryAcquire(key, { maxQueue: 1, waitMs: Infinity })).toBeNull();
  });

  test('tryAcquire waits only if that call gives a waitMs', async ({ locks, client, key }) => {
    const rival = client({ defaults: { waitMs: Infinity } });
    const lease = await locks.acquire(key);
    expect(await rival.tryAcquire(key)).toBeNull();
    expect(await rival.tryAcquire(key, { waitMs: 50 })).toBeNull();
    await untilCrowd(locks, key, { waiting: 0 });
    const [waiter] = await lineUp(locks, key, () => rival.tryAcquire(key, { waitMs: 30_000 }));
    await lease.release();
    expect(await waiter).toMatchObject({ key });
  });

  test('an aborted wait rejects with the reason, and is never granted', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key);
    const stop = new AbortController();
    const { signal } = stop;
    const work = vi.fn();
    const waiters = await lineUp(
      locks,
      key,
      () => rival.acquire(key, { signal }),
      () => rival.tryAcquire(key, { signal, waitMs: 30_000 }),
      () => rival.acquireForAny(key, { signal }),
      () => rival.acquireAll([key], { signal }),
      () => rival.withLock(key, work, { signal }),
      () => rival.singleflight(key, work, { signal, stale: () => 'stale' }),
    );
    stop.abort('enough');
    for (const waiter of waiters) await expect(waiter).rejects.toBe('enough');
    await untilCrowd(locks, key, { waiting: 0 });
    await lease.release();
    expect(await crowd(locks, key)).toEqual(NOBODY);
    expect(work).not.toHaveBeenCalled();
  });

  test('a signal that has aborted already takes nothing', async ({ locks, key }) => {
    await expect(locks.acquire(key, { signal: AbortSignal.abort('no') })).rejects.toBe('no');
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  test('a call aborted while its grant is on the way holds nothing', async ({ locks, rival, key }) => {
    const stop = new AbortController();
    const hour = 3_600_000;
    const call = locks.acquire(key, { signal: stop.signal, ttlMs: hour, minHoldMs: hour });
    stop.abort('too late');
    await expect(call).rejects.toBe('too late');
    await rival.acquire(key);
  });

  test('a signal covers only the wait', async ({ locks, rival, key }) => {
    const stop = new AbortController();
    const lease = await locks.acquire(key, { signal: stop.signal });
    stop.abort();
    expect(await rival.tryAcquire(key)).toBeNull();
    expect(lease.signal.aborted).toBe(false);
    expect(await lease.release()).toBe(true);
  });

  if (positions) {
    test('onQueued tells a waiter its place, and is not called for a free key', async ({ locks, key }) => {
      const onQueued = vi.fn();
      const take = () => locks.acquire(key, { onQueued });
      await take();
      await lineUp(locks, key, take, take, take);
      await eventually(() => expect(onQueued.mock.calls.flat().sort()).toEqual([1, 2, 3]));
    });
  }

  test('an onQueued that throws does not disturb the wait', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key);
    const onQueued = () => {
      throw new Error('a bug in the listener');
    };
    const [waiter] = await lineUp(locks, key, () => rival.acquire(key, { onQueued }));
    await lease.release();
    expect((await waiter).key).toBe(key);
  });
});
