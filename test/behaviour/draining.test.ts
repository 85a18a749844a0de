import { expect, vi } from 'vitest';
import { abortOf, crowd, failsWith, heldWork, lineUp, NOBODY, untilCrowd } from '../support/lock-checks.ts';
import { onEveryBackend } from './backends.ts';

const drainMs = Infinity;

onEveryBackend((test) => {
  test('a drain refuses calls and waits, and lets work finish undisturbed', async ({ locks, rival, key }) => {
    const { work, started, finish } = heldWork();
    const working = locks.withLock(key, work);
    const lease = await started;
    const [waiter] = await lineUp(rival, key, () => locks.acquire(key));
    const closing = locks.close({ drainMs });
    await failsWith(waiter, 'closed');
    await failsWith(locks.withLock(`${key}:new`, vi.fn()), 'closed');
    await lease.renew();
    finish('finished');
    expect(await working).toBe('finished');
    await closing;
    expect(lease.signal.aborted).toBe(false);
    expect(await crowd(rival, key)).toEqual(NOBODY);
  });

  test('a drain waits for a lease to be released, but not for one that is lost', async ({
    locks,
    rival,
    key,
  }) => {
    const [held, lost] = await Promise.all([locks.acquire(key), locks.acquire(`${key}:lost`)]);
    const closing = locks.close({ drainMs });
    expect(await rival.tryAcquire(key)).toBeNull();
    expect(await held.release()).toBe(true);
    await rival.forceRelease(lost.key);
    await failsWith(lost.renew(), 'lease_lost');
    await closing;
    expect(held.signal.aborted).toBe(false);
  });

  test('what outlasts the drain is aborted and released', async ({ locks, rival, key }) => {
    const forgotten = await locks.acquire(`${key}:forgotten`);
    const { work, started, finish } = heldWork();
    const working = locks.withLock(key, work);
    const lease = await started;
    const closing = locks.close({ drainMs: 50 });
    expect(lease.signal.aborted).toBe(false);
    expect(await abortOf(lease)).toMatchObject({ code: 'closed' });
    expect(await rival.tryAcquire(key)).toBeNull();
    finish();
    await Promise.all([working, closing]);
    for (const each of [key, forgotten.key]) expect(await crowd(rival, each)).toEqual(NOBODY);
  });

  test('a second close cuts the drain short', async ({ locks, key }) => {
    const lease = await locks.acquire(key);
    await Promise.all([locks.close({ drainMs }), locks.close()]);
    expect(lease.signal.reason).toMatchObject({ code: 'closed' });
  });

  test('those who wait for a single flight that is draining get its result', async ({ locks, key }) => {
    const { work, started, finish } = heldWork();
    const calls = [1, 2].map(() => locks.singleflight(key, work));
    await started;
    const closing = locks.close({ drainMs });
    finish('page');
    expect(await Promise.all(calls)).toEqual(['page', 'page']);
    await closing;
  });

  test("with reentrant, the work's own calls are part of what drains", async ({ client, rival, key }) => {
    const locks = client({ reentrant: true });
    const busy = await rival.acquire(`${key}:busy`);
    const working = locks.withLock(key, () =>
      locks.withLock(busy.key, () => locks.withLock(key, () => 'nested')),
    );
    await untilCrowd(rival, busy.key, { waiting: 1 });
    const closing = locks.close({ drainMs });
    await failsWith(locks.inspect(key), 'closed');
    await busy.release();
    expect(await working).toBe('nested');
    await closing;
  });

  test("a bad drainMs closes nothing, and a listener's argument is ignored", async ({ locks, key }) => {
    await failsWith(locks.close({ drainMs: -1 }), 'invalid', 'drainMs');
    const lease = await locks.acquire(key);
    await locks.close('SIGTERM');
    expect(lease.signal.aborted).toBe(true);
  });
});
