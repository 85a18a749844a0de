import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import { expect } from 'vitest';
import { failsWith, inBackground, lineUp } from '../support/lock-checks.ts';
import { ownersIn, untilOwners } from '../support/watch-checks.ts';
import { onEveryBackend } from './backends.ts';

onEveryBackend((test, { fences, semaphores }) => {
  test('a watch starts with the status, and follows a hand-over and a release', async ({ client, key }) => {
    const [locks, rival] = [client({ prefix: 'app/' }), client({ prefix: 'app/' })];
    const first = await rival.acquire(key, { owner: 'first' });
    const [second] = await lineUp(rival, key, () => rival.acquire(key, { owner: 'second' }));
    const watch = locks.watch(key);
    expect((await watch.next()).value).toMatchObject({ key, holders: [{ owner: 'first' }], waiting: 1 });
    await first.release();
    expect(await untilOwners(watch, ['second'])).toMatchObject({ key, waiting: 0 });
    await (await second).release();
    expect(await untilOwners(watch, [])).toEqual({ key, holders: [], waiting: 0, waiters: [] });
  });

  test('a watch sees a lease run out, and a forced release', async ({ locks, rival, key }) => {
    const lease = await rival.acquire(key, { owner: 'stuck' });
    const watch = locks.watch(key);
    await untilOwners(watch, ['stuck']);
    await rival.forceRelease(key);
    await untilOwners(watch, []);
    await lease.release();

    const dying = await rival.acquire(key, { owner: 'dying', ttlMs: 3000, autoRenew: false });
    // On a stalled machine the lease may be over before this starts. It must be seen to be over either way.
    await untilOwners(locks.watch(key), []);
    expect(dying.signal.aborted).toBe(true);
  });

  test('a watch that is already open sees the only holder run out', async ({ locks, rival, key }) => {
    const watch = locks.watch(key);
    await watch.next();
    // Nothing shows when a watch has connected. If it is later than this, the test is only less strict.
    await setTimeout(500);
    const seen = untilOwners(watch, ['dying']);
    // A stalled machine may miss a whole lease, so the holder tries until it has been seen.
    for (let wasSeen = false; !wasSeen; ) {
      const { signal } = await rival.acquire(key, { owner: 'dying', ttlMs: 3000, autoRenew: false });
      wasSeen = await Promise.race([seen.then(() => true), once(signal, 'abort').then(() => false)]);
    }
    expect(await untilOwners(watch, [])).toMatchObject({ key, waiting: 0 });
  });

  test("a watch ends with its signal's reason, with closed, or quietly with the loop", async ({
    client,
    key,
  }) => {
    const locks = client();
    const stop = new AbortController();
    const [aborted, waiting, paused] = [
      locks.watch(key, { signal: stop.signal }),
      locks.watch(key),
      locks.watch(key),
    ];
    await Promise.all([aborted, waiting, paused].map((watch) => watch.next()));
    const reads = [aborted, waiting].map((watch) => inBackground(watch.next()));
    stop.abort('enough');
    await expect(reads[0]).rejects.toBe('enough');
    for await (const _ of locks.watch(key)) break;

    await locks.close({ drainMs: Infinity });
    for (const read of [reads[1], paused.next(), locks.watch(key).next()].map(inBackground))
      await failsWith(read, 'closed');
  });

  test('a watch refuses a bad key or option', async ({ locks, key }) => {
    await failsWith(locks.watch('').next(), 'invalid', 'key');
    await failsWith(locks.watch(key, { waitMs: 1 }).next(), 'invalid', 'waitMs');
  });

  if (!fences || !semaphores) return;

  test('a renewal or a new waiter is no news', async ({ locks, rival, key }) => {
    const lease = await rival.acquire(key, { owner: 'first', limit: 2 });
    const watch = locks.watch(key);
    await watch.next();
    const next = watch.next();
    await lease.renew();
    await failsWith(rival.acquire(key, { waitMs: 50 }), 'timeout');
    await rival.acquire(key, { owner: 'second', limit: 2 });
    expect(ownersIn((await next).value)).toEqual(['first', 'second']);
  });
});
