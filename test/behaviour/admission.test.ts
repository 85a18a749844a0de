import { setImmediate } from 'node:timers/promises';
import { expect } from 'vitest';
import { crowd, failsWith, lineUp, NOBODY } from '../support/lock-checks.ts';
import { onEveryBackend } from './backends.ts';

onEveryBackend((test, { scope, fences, semaphores }) => {
  test('a lease tells its key, scope and fence', async ({ locks, key }) => {
    const lease = await locks.acquire(key);
    expect(lease).toMatchObject({ key, scope, fence: fences ? expect.any(Number) : null });
    expect(lease.signal.aborted).toBe(false);
  });

  test('a key is a mutex by default', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key);
    expect(await rival.tryAcquire(key)).toBeNull();
    await lease.release();
    expect(await rival.tryAcquire(key)).toMatchObject({ key });
  });

  test('a lock is not re-entrant', async ({ locks, key }) => {
    await locks.withLock(key, () => failsWith(locks.acquire(key, { waitMs: 0 }), 'timeout'));
  });

  test('readers share a key, and keep a writer out until the last has gone', async ({
    locks,
    rival,
    key,
  }) => {
    const readers = await Promise.all([1, 2, 3].map(() => locks.acquire(key, { shared: true })));
    for (const reader of readers) {
      expect(await rival.tryAcquire(key)).toBeNull();
      await reader.release();
    }
    expect(await rival.tryAcquire(key)).not.toBeNull();
    expect(await locks.tryAcquire(key, { shared: true })).toBeNull();
  });

  test('keys that differ in any byte are unrelated', async ({ locks, rival, key }) => {
    const endings = ['a', 'a/b', 'a/', 'a//', 'a/.', 'A', 'a ', 'a+', 'a%20', 'a\n', 'a\0', 'é', 'e\u0301'];
    const keys = [...endings.map((ending) => key + ending), ` ${key}a`, `\ufeff${key}a`];
    await Promise.all(keys.map((each) => locks.acquire(each, { waitMs: 0 })));
    for (const each of keys) expect(await rival.tryAcquire(each)).toBeNull();
  });

  test('any text is a key', async ({ locks, rival, key }) => {
    const longest = key + '😀'.repeat((1024 - key.length) / 4);
    for (const each of [`${key}?x=1&key=y#z`, `../${key}%`, `${key}'";--`, longest]) {
      const lease = await locks.acquire(each);
      const [next] = await lineUp(locks, each, () => rival.acquire(each));
      await lease.release();
      expect((await next).key).toBe(each);
    }
  });

  test('holders never overlap under contention', async ({ locks, rival, key }) => {
    let total = 0;
    const addOne = async () => {
      const read = total;
      await setImmediate();
      total = read + 1;
    };
    await Promise.all(Array.from({ length: 40 }, (_, at) => (at % 2 ? locks : rival).withLock(key, addOne)));
    expect(total).toBe(40);
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  if (fences) {
    test('each fence is a safe integer above every earlier one', async ({ locks, rival, key }) => {
      const seen: number[] = [];
      const note = ({ fence }) => seen.push(fence);
      await Promise.all([locks, rival, locks, rival].map((each) => each.withLock(key, note)));
      note(await locks.acquire(key, { shared: true }));
      note(await rival.acquire(key, { shared: true }));
      expect(seen.filter(Number.isSafeInteger)).toHaveLength(6);
      expect(seen).toEqual([...new Set(seen)].sort((a, b) => a - b));
    });
  }

  if (!semaphores) {
    test('a semaphore is refused', async ({ locks, key }) => {
      await failsWith(locks.acquire(key, { limit: 2 }), 'invalid', 'limit');
    });
    return;
  }

  test('a semaphore admits as many as its limit', async ({ locks, rival, key }) => {
    const [first] = await Promise.all([1, 2, 3].map(() => locks.acquire(key, { limit: 3 })));
    expect(await rival.tryAcquire(key, { limit: 3 })).toBeNull();
    await first.release();
    expect(await rival.tryAcquire(key, { limit: 3 })).not.toBeNull();
  });

  test('weights add up to the limit', async ({ locks, rival, key }) => {
    await locks.acquire(key, { limit: 5, weight: 3 });
    expect(await rival.tryAcquire(key, { limit: 5, weight: 3 })).toBeNull();
    expect(await rival.tryAcquire(key, { limit: 5, weight: 2 })).not.toBeNull();
    expect(await rival.tryAcquire(key, { limit: 5 })).toBeNull();
  });

  test('the smallest limit among the request and the holders counts', async ({ locks, rival, key }) => {
    await locks.acquire(key, { limit: 10 });
    expect(await rival.tryAcquire(key)).toBeNull();
    const strict = await rival.acquire(key, { limit: 2 });
    expect(await locks.tryAcquire(key, { limit: 10 })).toBeNull();
    expect(await locks.tryAcquire(key, { shared: true })).toBeNull();
    await strict.release();
    await Promise.all([1, 2].map(() => locks.acquire(key, { limit: 10, waitMs: 0 })));
  });

  test('one release admits every waiter that then fits, and no more', async ({ locks, rival, key }) => {
    const heavy = await locks.acquire(key, { limit: 2, weight: 2 });
    const light = () => rival.acquire(key, { limit: 2 });
    const [first, second] = await lineUp(locks, key, light, light, light);
    await heavy.release();
    await Promise.all([first, second]);
    expect(await crowd(locks, key)).toEqual({ holding: 2, waiting: 1 });
  });

  test('one client can hold more leases of a key than a socket carries', async ({ locks, key }) => {
    const leases = await Promise.all(Array.from({ length: 40 }, () => locks.acquire(key, { limit: 40 })));
    expect(await crowd(locks, key)).toEqual({ holding: 40, waiting: 0 });
    expect(await Promise.all(leases.map((lease) => lease.release()))).not.toContain(false);
  });
});
