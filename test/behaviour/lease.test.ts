import { expect } from 'vitest';
import { abortOf, crowd, failsWith, lineUp, NOBODY } from '../support/lock-checks.ts';
import { onEveryBackend } from './backends.ts';

onEveryBackend((test, { fences, scope }) => {
  test('a release gives true once, and does not abort the signal', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key);
    expect(await Promise.all([lease.release(), lease.release()])).toEqual([true, false]);
    await rival.acquire(key, { waitMs: 0 });
    expect(await lease.release()).toBe(false);
    expect(await crowd(locks, key)).toEqual({ holding: 1, waiting: 0 });
    await failsWith(lease.renew(), 'lease_lost');
    expect(lease.signal.aborted).toBe(false);
  });

  test('a release during a renewal frees the key, and reports no loss', async ({ locks, key }) => {
    const lease = await locks.acquire(key);
    const [, released] = await Promise.allSettled([lease.renew(), lease.release()]);
    expect(released).toEqual({ status: 'fulfilled', value: true });
    expect(lease.signal.aborted).toBe(false);
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  test('disposing of a lease releases it', async ({ locks, key }) => {
    {
      await using lease = await locks.acquire(key);
      expect(await crowd(locks, lease.key)).toEqual({ holding: 1, waiting: 0 });
    }
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  test('withLock holds the key during the work, and gives its result', async ({ locks, key }) => {
    expect(await locks.withLock(key, (lease) => crowd(locks, lease.key))).toEqual({ holding: 1, waiting: 0 });
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  test('withLock releases when the work throws or rejects', async ({ locks, key }) => {
    const error = new Error('the work failed');
    const throws = () => {
      throw error;
    };
    for (const work of [throws, async () => throws()]) {
      await expect(locks.withLock(key, work)).rejects.toBe(error);
      expect(await crowd(locks, key)).toEqual(NOBODY);
    }
  });

  test('work may end its own lease early', async ({ locks, key }) => {
    expect(await locks.withLock(key, (lease) => lease.complete())).toBe(true);
  });

  test('withLock rejects if the lease was lost, but an error of the work wins', async ({ locks, key }) => {
    const brief = { ttlMs: 300, autoRenew: false };
    await failsWith(locks.withLock(key, abortOf, brief), 'lease_lost', key);
    const failLate = (lease) => abortOf(lease).then(() => Promise.reject('my own'));
    await expect(locks.withLock(key, failLate, brief)).rejects.toBe('my own');
  });

  test('closing a client rejects its waits and frees its keys', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key, { ttlMs: 3_600_000 });
    const [own, other] = await lineUp(
      rival,
      key,
      () => locks.acquire(key),
      () => rival.acquire(key),
    );
    await locks.close();
    await failsWith(own, 'closed');
    expect(lease.signal.reason).toMatchObject({ code: 'closed' });
    await other;
    expect(await crowd(rival, key)).toEqual({ holding: 1, waiting: 0 });
  });

  test('a prefix separates clients, and never shows', async ({ client, locks, key }) => {
    const [one, two] = [client({ prefix: 'one:' }), client({ prefix: 'two:' })];
    expect((await one.acquire(key)).key).toBe(key);
    expect((await two.acquireAll([key], { waitMs: 0 })).keys).toEqual([key]);
    expect(await locks.tryAcquire(`one:${key}`)).toBeNull();
    expect((await failsWith(one.acquire(key, { waitMs: 0 }), 'timeout', key)).message).not.toContain('one:');
    expect(await one.inspect(key)).toMatchObject({ key, holders: [{}] });
    expect(await two.forceRelease(key)).toBe(1);
  });

  test('minScope takes the backend up to its own scope', async ({ locks, key }) => {
    expect((await locks.acquire(key, { minScope: scope })).scope).toBe(scope);
    if (scope !== 'global')
      await failsWith(locks.acquire(key, { minScope: 'global' }), 'unavailable', 'minScope');
  });

  if (!fences) {
    test('a lease with no fence cannot be detached, and stays held', async ({ locks, key }) => {
      const lease = await locks.acquire(key);
      await failsWith((async () => lease.detach())(), 'invalid', 'fence');
      expect(await lease.release()).toBe(true);
    });
    return;
  }

  test('a detached lease outlives its client, and resumes with its fence', async ({ locks, rival, key }) => {
    const lease = await locks.acquire(key, { ttlMs: 60_000 });
    const ticket = lease.detach();
    expect(await lease.release()).toBe(false);
    await locks.close();
    expect(lease.signal.aborted).toBe(false);
    expect(await rival.tryAcquire(key)).toBeNull();

    const resumed = await rival.resume(ticket);
    expect(resumed).toMatchObject({ key, fence: lease.fence, scope });
    expect(await resumed.release()).toBe(true);
    expect(await crowd(rival, key)).toEqual(NOBODY);
    await failsWith(rival.resume(ticket), 'lease_lost', key);
  });

  test('withLock leaves a lease alone that its work detached', async ({ locks, rival, key }) => {
    const ticket = await locks.withLock(key, (lease) => lease.detach(), { ttlMs: 60_000 });
    expect((await rival.resume(ticket)).key).toBe(key);
  });

  test('a detached lease is not renewed, and cannot be resumed once it ran out', async ({ locks, key }) => {
    const ticket = (await locks.acquire(key, { ttlMs: 1500 })).detach();
    const successor = await locks.acquire(key);
    await failsWith(locks.resume(ticket), 'lease_lost');
    expect(await successor.release()).toBe(true);
  });

  test('a released lease cannot be detached', async ({ locks, key }) => {
    const lease = await locks.acquire(key);
    await lease.release();
    await failsWith((async () => lease.detach())(), 'lease_lost');
  });
});
