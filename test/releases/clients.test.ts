import { join } from 'node:path';
import { describe, expect, vi } from 'vitest';
import { abortOf, crowd, heldWork, lineUp, NOBODY, untilCrowd } from '../support/lock-checks.ts';
import { test as base } from '../support/lock-test.ts';
import { clientOf, edgeOf, LONG_MS, sharedServices, TRANSPORTS } from './release-test.ts';
import { bothWays, releases } from './releases.ts';

const serviceOf = sharedServices();

const meetings = bothWays(await releases()).flatMap(({ first, second }) => {
  const onServices = [first, second].flatMap((server) =>
    TRANSPORTS.map((transport) => ({
      place: `the service of ${server.name} by ${transport}`,
      scope: 'global',
      backendOf: async (version) => edgeOf(version, await serviceOf(server), { transport }),
    })),
  );
  const onFile = {
    place: 'one SQLite file',
    scope: 'host',
    backendOf: (version, folder) => version.sqlite({ path: join(folder, 'locks.db') }),
  };
  return [...onServices, onFile].map((meeting) => ({ first, second, ...meeting }));
});

for (const { first, second, place, scope, backendOf } of meetings) {
  const connect =
    (version) =>
    async ({ folder }, use) => {
      const options = { backend: await backendOf(version, folder), prefix: 'app/é:' };
      await use(clientOf(version, options));
    };
  const test = base.extend({ one: connect(first), other: connect(second) });

  describe(`a client of ${first.name}, then one of ${second.name}, on ${place}`, () => {
    test('they take turns in order, with rising fences', async ({ one, other, key }) => {
      const lease = await one.acquire(key);
      expect(lease).toMatchObject({ key, scope, fence: expect.any(Number) });
      const turns = [];
      const calls = [other, one, other].map(
        (locks, at) => () => locks.withLock(key, ({ fence }) => turns.push({ at, fence })),
      );
      const waiters = await lineUp(one, key, ...calls);
      await lease.renew();
      expect(turns).toEqual([]);

      expect(await lease.release()).toBe(true);
      await Promise.all(waiters);
      expect(turns.map(({ at }) => at)).toEqual([0, 1, 2]);
      const fences = [lease, ...turns].map(({ fence }) => fence);
      expect(fences).toEqual([...new Set(fences)].sort((a, b) => a - b));
      expect(await crowd(other, key)).toEqual(NOBODY);
    });

    test('a caller is refused, or leaves the queue, for the same reasons', async ({ one, other, key }) => {
      await one.acquire(key);
      expect(await other.tryAcquire(key)).toBeNull();
      const late = other.acquire(key, { waitMs: 20 });
      await expect(late).rejects.toBeInstanceOf(second.sdk.LockError);
      await expect(late).rejects.toMatchObject({ code: 'timeout' });
      await expect(other.acquire(key, { maxQueue: 0 })).rejects.toMatchObject({ code: 'queue_full' });

      const wait = new AbortController();
      const [waiter] = await lineUp(one, key, () => other.acquire(key, { signal: wait.signal }));
      wait.abort(new Error('No longer needed'));
      await expect(waiter).rejects.toBe(wait.signal.reason);
      await untilCrowd(one, key, { holding: 1, waiting: 0 });
    });

    test('weights, readers and a minimum hold count across them', async ({ one, other, key }) => {
      await one.acquire(key, { limit: 3, weight: 2 });
      expect(await other.tryAcquire(key, { limit: 3, weight: 2 })).toBeNull();
      expect(await other.tryAcquire(key, { limit: 3 })).not.toBeNull();

      await one.acquire(`${key}/read`, { shared: true });
      expect(await other.tryAcquire(`${key}/read`)).toBeNull();
      expect(await other.tryAcquire(`${key}/read`, { shared: true })).not.toBeNull();

      await one.withLock(`${key}/cron`, () => {}, { minHoldMs: LONG_MS });
      expect(await other.tryAcquire(`${key}/cron`)).toBeNull();
    });

    test('a lease that is not renewed passes to the waiter', async ({ one, other, key }) => {
      const lease = await one.acquire(key, { autoRenew: false, ttlMs: 300 });
      expect((await other.acquire(key)).fence).toBeGreaterThan(lease.fence);
      expect(await abortOf(lease)).toMatchObject({ code: 'lease_lost' });
    });

    test('a single flight runs once, and its result reaches the waiters', async ({ one, other, key }) => {
      const value = { html: '<h1>Größe 🔒</h1>', parts: [1, null, true] };
      const { work, started, finish } = heldWork();
      const flight = one.singleflight(key, work);
      await started;
      const repeat = vi.fn();
      const waiters = await lineUp(
        one,
        key,
        () => other.singleflight(key, repeat),
        () => other.acquireForAny(key),
      );
      finish(value);
      const heard = { status: 'done', value: { result: value } };
      expect(await Promise.all([flight, ...waiters])).toEqual([value, value, heard]);
      expect(repeat).not.toHaveBeenCalled();
    });

    test('what complete() sends reaches a for-any waiter', async ({ one, other, key }) => {
      const lease = await one.acquire(key);
      const [waiter] = await lineUp(one, key, () => other.acquireForAny(key));
      expect(await lease.complete({ rows: 3 })).toBe(true);
      expect(await waiter).toEqual({ status: 'done', value: { rows: 3 } });
    });

    test('several keys are taken in one order, so they cannot deadlock', async ({ one, other, key }) => {
      // The order of these differs by bytes, by UTF-16 code units and by locale.
      const keys = ['🔒', 'a', '\uff5e', 'B', 'é'].map((name) => `${key}/${name}`);
      const held = await one.acquireAll(keys);
      const [waiter] = await lineUp(one, held.keys[0], () => other.acquireAll(keys.toReversed()));
      expect(await held.release()).toBe(true);
      const next = await waiter;
      expect(next.keys).toEqual(held.keys);
      for (const each of keys) expect(next.fenceOf(each)).toBeGreaterThan(held.fenceOf(each));
    });

    test('each sees the holders and waiters, and can force a release', async ({ one, other, key }) => {
      const lease = await one.acquire(key, { owner: 'holder', limit: 2, weight: 2 });
      const [waiter] = await lineUp(one, key, () => other.acquireForAny(key, { owner: 'waiter' }));
      const ms = expect.any(Number);
      for (const locks of [one, other]) {
        expect(await locks.inspect(key)).toMatchObject({
          key,
          holders: [
            { owner: 'holder', fence: lease.fence, weight: 2, limit: 2, heldMs: ms, expiresInMs: ms },
          ],
          waiting: 1,
          waiters: [{ owner: 'waiter', mode: 'any', weight: 1, waitedMs: ms }],
        });
      }

      expect(await other.forceRelease(key, lease.fence - 1)).toBe(0);
      expect(await other.forceRelease(key, lease.fence)).toBe(1);
      await expect(lease.renew()).rejects.toMatchObject({ code: 'lease_lost' });
      expect(lease.signal.aborted).toBe(true);
      const { lease: next } = await waiter;
      expect(await one.forceRelease(key)).toBe(1);
      expect(await next.release()).toBe(false);
    });

    test("one resumes the other's tickets", async ({ one, other, key }) => {
      const single = await one.acquire(key, { limit: 3, weight: 2, owner: 'first', minHoldMs: 1 });
      const resumed = await other.resume(single.detach());
      expect(resumed).toMatchObject({ key, fence: single.fence, scope });
      expect((await other.inspect(key)).holders).toMatchObject([{ owner: 'first', weight: 2, limit: 3 }]);
      expect(await resumed.release()).toBe(true);

      const several = await one.acquireAll([`${key}/a`, { key: `${key}/b`, shared: true }]);
      const ticket = several.detach();
      const all = await other.resume(ticket);
      expect(all.keys).toEqual(several.keys);
      for (const each of all.keys) expect(all.fenceOf(each)).toBe(several.fenceOf(each));
      expect(await all.release()).toBe(true);
      await expect(other.resume(ticket)).rejects.toMatchObject({ code: 'lease_lost' });
    });
  });
}
