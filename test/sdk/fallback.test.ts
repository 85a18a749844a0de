import { describe, expect } from 'vitest';
import { memory } from '../../sdk/index.ts';
import { testBackend } from '../../sdk/testing.ts';
import { crowd, failsWith, NOBODY } from '../support/lock-checks.ts';
import { advance, test as clockTest, follow, inTime } from './clock-test.ts';

/** `locks` and `rival` share a fallback, and `local` sees that alone, as a neighbour who is cut off does. */
const test = clockTest.extend({
  fallback: async ({ task: _ }, use) => use(memory()),
  locks: async ({ client, fallback }, use) => use(client({ fallback })),
  rival: async ({ client, fallback }, use) => use(client({ fallback })),
  local: async ({ client, fallback }, use) => use(client({ backend: fallback })),
});

describe('during an outage', () => {
  test('the fallback takes the same options, and gives no fence', async ({ backend, locks, rival, key }) => {
    backend.setReachable(false);
    const options = { limit: 2, maxQueue: 0, failsafe: 'grant' } as const;
    const lease = await locks.acquire(key, options);
    expect(lease).toMatchObject({ key, scope: 'process', fence: null });
    expect(() => lease.detach()).toThrow('fence');
    await rival.acquire(key, options);
    await failsWith(rival.acquire(key, options), 'queue_full');
    await failsWith(inTime(rival.acquire(key, { failsafe: 'grant' })), 'timeout');
  });

  test('minScope skips the fallback and the failsafe', async ({ backend, locks, key }) => {
    backend.setReachable(false);
    for (const minScope of ['host', 'shard', 'global'] as const) {
      await failsWith(inTime(locks.acquire(key, { minScope, failsafe: 'grant' })), 'unavailable');
    }
    expect((await locks.acquire(key, { minScope: 'process' })).scope).toBe('process');
  });

  test('inspect and forceRelease do not fall back', async ({ backend, locks, key }) => {
    backend.setReachable(false);
    const lease = await locks.acquire(key);
    await failsWith(locks.inspect(key), 'unavailable');
    await failsWith(locks.forceRelease(key), 'unavailable');
    expect(await lease.release()).toBe(true);
  });

  test('the failsafe follows a fallback that is unreachable too', async ({
    backend,
    client,
    events,
    key,
  }) => {
    const fallback = testBackend();
    for (const each of [backend, fallback]) each.setReachable(false);
    const lease = await client({ fallback, failsafe: 'grant', prefix: 'app:' }).acquire(key);
    expect(lease).toMatchObject({ scope: 'none', fence: null });
    expect(events.filter(({ type }) => type !== 'down')).toMatchObject([
      { type: 'fallback', key, error: { code: 'unavailable' } },
      { type: 'failsafe', key, error: { code: 'unavailable' } },
    ]);
  });

  test('a waiter moves to the fallback with the rest of its waitMs', async ({
    backend,
    locks,
    rival,
    key,
  }) => {
    await locks.acquire(key, { ttlMs: 60_000 });
    const waiter = follow(rival.acquire(key, { waitMs: 1000 }));
    await advance(600);
    backend.setReachable(false);
    await advance(399);
    expect(waiter.state).toBe('pending');
    await advance(1);
    expect(waiter.error).toMatchObject({ code: 'timeout' });
  });

  test('done reaches a waiter on the fallback', async ({ backend, locks, rival, key }) => {
    const lease = await locks.acquire(key);
    backend.setReachable(false);
    const waiter = rival.acquireForAny(key);
    await advance(0);
    await lease.complete('result');
    expect(await waiter).toEqual({ status: 'done', value: 'result' });
  });
});

describe('clients that share a fallback', () => {
  for (const keys of ['a', ['a', 'b']]) {
    test(`a holder of ${keys} from before an outage keeps the others out until it releases`, async ({
      backend,
      locks,
      rival,
    }) => {
      const blocker = await rival.acquire([keys].flat().at(-1));
      const call = Array.isArray(keys) ? locks.acquireAll(keys) : locks.acquire(keys);
      // So that the keys' leases do not run out together.
      await advance(6000);
      await blocker.release();
      const lease = await call;
      backend.setReachable(false);
      await advance(120_000);
      expect(lease.signal.reason).toMatchObject({ code: 'lease_lost' });
      for (const key of [keys].flat()) expect(await rival.tryAcquire(key)).toBeNull();
      expect(await lease.release()).toBe(false);
      for (const key of [keys].flat()) expect(await rival.tryAcquire(key)).not.toBeNull();
    });
  }

  test('a holder from an outage keeps the others out after it', async ({ backend, locks, rival, key }) => {
    backend.setReachable(false);
    const lease = await locks.acquire(key);
    backend.setReachable(true);
    const waiter = follow(rival.acquire(key, { maxQueue: 0, waitMs: 60_000, autoRenew: false }));
    await advance(45_000);
    expect(waiter.state).toBe('pending');
    await lease.complete();
    await advance(7000);
    expect(waiter.value).toMatchObject({ scope: 'global', fence: expect.any(Number) });
    expect(waiter.value.signal.aborted).toBe(false);
  });

  test("a timeout on the fallback gives the backend's lock back", async ({ locks, local, key }) => {
    await local.acquire(key);
    await failsWith(inTime(locks.acquire(key, { minHoldMs: 600_000 })), 'timeout');
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  test('one key held from an outage, and a call for both after it, do not deadlock', async ({
    backend,
    locks,
    rival,
  }) => {
    backend.setReachable(false);
    const a = await locks.acquire('a');
    backend.setReachable(true);
    await advance(1000);
    const both = rival.acquireAll(['a', 'b']);
    await advance(1000);
    expect(await inTime(locks.withLock('b', (b) => b.scope))).toBe('global');
    await a.release();
    expect((await both).scope).toBe('global');
  });

  test('a lease on several keys has the narrowest scope among them', async ({ backend, locks, client }) => {
    await client().acquire('b');
    const call = locks.acquireAll(['a', 'b']);
    await advance(0);
    backend.setReachable(false);
    const lease = await inTime(call);
    expect([lease.scope, lease.fenceOf('a'), lease.fenceOf('b')]).toEqual([
      'process',
      expect.any(Number),
      null,
    ]);
  });

  test('a forced release ends both locks, whoever forces it', async ({ locks, local, client, key }) => {
    await locks.acquire(key);
    await client().forceRelease(key);
    await advance(0);
    expect(await crowd(local, key)).toEqual(NOBODY);
  });

  test('detach lets the second lock go, and resume takes it again', async ({ locks, rival, local, key }) => {
    const ticket = (await locks.acquire(key)).detach();
    const neighbour = await local.acquire(key, { waitMs: 0 });
    await failsWith(rival.resume(ticket, { waitMs: 0 }), 'timeout');
    await neighbour.release();
    await rival.resume(ticket);
    expect(await local.tryAcquire(key)).toBeNull();
  });

  test('a lease that is forced while resume waits for the second lock is lost', async ({
    locks,
    rival,
    local,
    client,
    key,
  }) => {
    const ticket = (await locks.acquire(key)).detach();
    const neighbour = await local.acquire(key);
    const resumed = follow(rival.resume(ticket));
    await advance(0);
    await client().forceRelease(key);
    await neighbour.release();
    await advance(0);
    expect(resumed).toMatchObject({ error: { code: 'lease_lost' } });
    expect(await crowd(local, key)).toEqual(NOBODY);
  });

  test('close ends the second lock of a lost lease, however many others are held', async ({
    backend,
    locks,
    local,
    key,
  }) => {
    await locks.acquire(key);
    backend.setReachable(false);
    await advance(120_000);
    for (let index = 0; index < 100; index++) await inTime(locks.acquire(`${key}:${index}`));
    expect(await crowd(local, key)).toEqual({ holding: 1, waiting: 0 });
    await inTime(locks.close());
    expect(await crowd(local, key)).toEqual(NOBODY);
  });

  test('a fallback that fails while the backend is up fails the call', async ({ client, key }) => {
    const fallback = testBackend();
    fallback.setReachable(false);
    const locks = client({ fallback, failsafe: 'grant' });
    await failsWith(inTime(locks.acquire(key)), 'unavailable');
    expect(await crowd(locks, key)).toEqual(NOBODY);
    expect(locks.health.state).toBe('up');
  });
});
