import { expect, vi } from 'vitest';
import { abortOf, crowd, failsWith, heldWork, lineUp, NOBODY, untilCrowd } from '../support/lock-checks.ts';
import { onEveryBackend } from './backends.ts';

const reentrant = true;
const now = { waitMs: 0 };

onEveryBackend((test, { fences, semaphores }) => {
  test('every kind of nested call runs at once, ahead of the queue, under the same lease', async ({
    client,
    rival,
    key,
  }) => {
    const locks = client({ reentrant, prefix: 'app/' });
    const waiter = await locks.withLock(key, async (outer) => {
      const [waiting] = await lineUp(locks, key, () => rival.acquire(`app/${key}`));
      const same = { key, fence: outer.fence, scope: outer.scope };
      expect(await locks.withLock(key, () => locks.withLock(key, (lease) => lease))).toMatchObject(same);
      expect(await locks.singleflight(key, (lease) => lease.fence)).toBe(outer.fence);
      const { lease } = await locks.acquireForAny(key);
      for (const each of [lease, await locks.acquire(key), await locks.tryAcquire(key)]) {
        expect(each).toMatchObject(same);
        await each.renew();
        expect(await each.complete('early')).toBe(true);
      }
      expect(await crowd(locks, key)).toEqual({ holding: 1, waiting: 1 });
      return { waiting };
    });
    await waiter.waiting;
  });

  test('a nested call for several keys takes and releases only those that are not held', async ({
    client,
    key,
  }) => {
    const locks = client({ reentrant });
    const [a, b, c] = ['a', 'b', 'c'].map((name) => `${key}:${name}`);
    await locks.withLock([a, b], async (outer) => {
      await locks.withLock([b, c], async (inner) => {
        expect(inner.fenceOf(b)).toBe(outer.fenceOf(b));
        await locks.withLock([a, c], () => {}, now);
      });
      expect([await crowd(locks, b), await crowd(locks, c)]).toEqual([{ holding: 1, waiting: 0 }, NOBODY]);
    });
    expect([await crowd(locks, a), await crowd(locks, b)]).toEqual([NOBODY, NOBODY]);
  });

  test('another chain waits, and so does another client in the same chain', async ({ client, key }) => {
    const [locks, other] = [client({ reentrant }), client({ reentrant })];
    const { work, started, finish } = heldWork();
    const working = locks.withLock(key, async () => work(await other.tryAcquire(key)));
    expect(await started).toBeNull();
    expect(await locks.tryAcquire(key)).toBeNull();
    finish();
    await working;
  });

  test('a continuation that outlives the release waits', async ({ client, rival, key }) => {
    const locks = client({ reentrant });
    const later = Promise.withResolvers();
    const { stray } = await locks.withLock(key, () => ({
      stray: later.promise.then(() => locks.tryAcquire(key)),
    }));
    await rival.acquire(key);
    later.resolve();
    expect(await stray).toBeNull();
  });

  test('a nested call that is not awaited keeps the key until it ends', async ({ client, rival, key }) => {
    const locks = client({ reentrant });
    const { work, started, finish } = heldWork();
    const { nested } = await locks.withLock(key, () => ({ nested: locks.withLock(key, work) }));
    const lease = await started;
    expect(await rival.tryAcquire(key)).toBeNull();
    finish('late');
    expect([await nested, lease.signal.aborted]).toEqual(['late', false]);
    expect(await crowd(rival, key)).toEqual(NOBODY);
  });

  test('a loss reaches the nested calls, later ones too, and is one event', async ({
    client,
    rival,
    key,
  }) => {
    const onEvent = vi.fn();
    const locks = client({ reentrant, onEvent });
    const loseIt = async (lease) => {
      await rival.forceRelease(key);
      await failsWith(lease.renew(), 'lease_lost');
      await abortOf(lease);
    };
    const outer = locks.withLock(key, async () => {
      await failsWith(locks.withLock(key, loseIt), 'lease_lost', 'force');
      await failsWith(locks.withLock(key, vi.fn()), 'lease_lost', 'force');
    });
    await failsWith(outer, 'lease_lost');
    // Behind a pooler, the client also says that it polls.
    const events = onEvent.mock.calls.flat().filter(({ type }) => type !== 'degraded');
    expect(events).toMatchObject([{ type: 'lost', key }]);
  });

  test('maxHoldMs frees the key from a nested call that hangs', async ({ client, rival, key }) => {
    const locks = client({ reentrant });
    const { work, started, finish } = heldWork();
    const outer = locks.withLock(key, () => locks.withLock(key, work), { maxHoldMs: 50 });
    expect((await abortOf(await started)).message).toContain('maxHoldMs');
    await untilCrowd(rival, key, NOBODY);
    finish();
    await failsWith(outer, 'lease_lost');
  });

  test("a nested single flight does not join another chain's, which waits for it", async ({
    client,
    key,
  }) => {
    const locks = client({ reentrant });
    const { work, started, finish } = heldWork();
    const outer = locks.withLock(key, () => work().then(() => locks.singleflight(key, () => 'nested')));
    await started;
    const [other] = await lineUp(locks, key, () => locks.singleflight(key, () => 'other'));
    finish();
    expect(await Promise.all([outer, other])).toEqual(['nested', 'other']);
  });

  test('a nested call may ask for less than is held, but not for more', async ({ client, key }) => {
    const locks = client({ reentrant });
    const shared = { shared: true };
    const slots = (weight, limit) => ({ weight, limit });
    const nest = (held, asked) => locks.withLock(key, () => locks.withLock(key, () => 'ran', asked), held);
    const less = [
      [{}, shared],
      [shared, shared],
    ];
    const more = [
      [shared, {}],
      [{}, { minHoldMs: 1 }],
    ];
    if (semaphores) {
      less.push([{}, slots(2, 3)], [slots(2, 3), slots(1, 3)], [slots(1, 3), shared]);
      more.push([slots(1, 3), slots(2, 4)], [slots(1, 3), slots(1, 2)], [shared, slots(1, 3)]);
    }
    for (const [held, asked] of less) expect(await nest(held, asked)).toBe('ran');
    for (const [held, asked] of more) await failsWith(nest(held, asked), 'invalid', 'more than is held');
  });

  test('without reentrant, a timeout says that this client holds the key', async ({ locks, rival, key }) => {
    const advice = /itself holds.*reentrant.*several keys/;
    await locks.withLock(key, async () => {
      await failsWith(locks.withLock(key, vi.fn(), now), 'timeout', advice);
      await failsWith(locks.acquireAll([key, `${key}:free`], now), 'timeout', advice);
      await failsWith(locks.singleflight(key, vi.fn(), now), 'timeout', advice);
      expect((await failsWith(rival.acquire(key, now), 'timeout')).message).not.toMatch(advice);
    });
  });

  if (!fences) return;

  test('a lease cannot be detached while a nested call shares it', async ({ client, key }) => {
    const locks = client({ reentrant });
    await locks.withLock(key, (outer) =>
      locks.withLock(key, (inner) => {
        for (const lease of [outer, inner]) expect(() => lease.detach()).toThrow('cannot be detached');
      }),
    );
  });
});
