import { describe, expect } from 'vitest';
import { failsWith } from '../support/lock-checks.ts';
import { advance, follow, inTime, test } from './clock-test.ts';

describe('the failsafe', () => {
  test('denies by default, and a call may choose otherwise', async ({ backend, locks, client, key }) => {
    backend.setReachable(false);
    await failsWith(inTime(locks.acquire(key)), 'unavailable', key);
    expect((await locks.acquire(key, { failsafe: 'grant' })).scope).toBe('none');
    const lenient = client({ failsafe: 'grant' });
    await failsWith(inTime(lenient.acquire(key, { failsafe: 'deny' })), 'unavailable');
    await failsWith(inTime(lenient.acquire(key, { minScope: 'process' })), 'unavailable');
  });

  test('grants leases that exclude nobody and are never lost', async ({ backend, client, key }) => {
    const locks = client({ failsafe: 'grant' });
    backend.setReachable(false);
    const leases = [await locks.acquire(key), await locks.acquireAll([key, 'b'])];
    await advance(60_000);
    for (const lease of leases) {
      await lease.renew();
      expect(lease.scope).toBe('none');
      expect(await lease.release()).toBe(true);
    }
  });

  test('is not reached by an answer', async ({ client, events, key }) => {
    const locks = client({ failsafe: 'grant' });
    await locks.acquire(key);
    await failsWith(inTime(locks.acquire(key)), 'timeout');
    await failsWith(locks.acquire(key, { maxQueue: 0 }), 'queue_full');
    expect(events).toEqual([]);
  });

  test('with waitMs: Infinity, waits until the backend returns or the caller leaves', async ({
    backend,
    locks,
    rival,
  }) => {
    const stop = new AbortController();
    backend.setReachable(false);
    const patient = [
      locks.acquire('a', { waitMs: Infinity }),
      locks.acquireAll(['b', 'c'], { waitMs: Infinity }),
    ];
    const aborted = follow(locks.acquire('d', { waitMs: Infinity, signal: stop.signal }));
    const closed = follow(rival.acquire('e', { waitMs: Infinity }));
    await advance(600_000);
    stop.abort('enough');
    await rival.close();
    backend.setReachable(true);
    expect(await inTime(Promise.all(patient))).toMatchObject([{ scope: 'global' }, { scope: 'global' }]);
    expect([aborted.error, closed.error]).toMatchObject(['enough', { code: 'closed' }]);
  });
});

describe('health', () => {
  test('is a frozen snapshot that is replaced when the state changes', async ({
    backend,
    locks,
    events,
    key,
  }) => {
    const before = locks.health;
    expect(before).toEqual({ state: 'up', since: Date.now() });
    await advance(5000);
    backend.setReachable(false);
    await locks.acquire(key, { failsafe: 'grant' });
    await advance(0);
    const during = locks.health;
    expect(during).toEqual({ state: 'down', since: before.since + 5000 });

    await advance(600_000);
    expect(locks.health).toBe(during);
    backend.setReachable(true);
    await advance(10_000);
    expect([before, during, locks.health].map(({ state }) => state)).toEqual(['up', 'down', 'up']);
    expect([before, during, locks.health].every(Object.isFrozen)).toBe(true);
    expect(events.map(({ type }) => type).filter((type) => type !== 'failsafe')).toEqual(['down', 'up']);
  });

  test('stays up after a failed call whose probe succeeds', async ({ backend, locks, events, key }) => {
    await locks.acquire(key);
    const waiter = locks.acquire(key, { failsafe: 'grant' });
    await advance(0);
    backend.setReachable(false);
    backend.setReachable(true);
    expect((await waiter).scope).toBe('none');
    await advance(1000);
    expect(events.map(({ type }) => type)).toEqual(['failsafe']);
  });

  test('a lease outlives an outage that is shorter than its TTL', async ({ backend, locks, key }) => {
    const lease = await locks.acquire(key);
    backend.setReachable(false);
    await advance(9000);
    backend.setReachable(true);
    await advance(60_000);
    expect(await lease.release()).toBe(true);
  });

  test('an onEvent that throws or rejects disturbs nothing', async ({ backend, client, key }) => {
    backend.setReachable(false);
    for (const onEvent of [() => JSON.parse('not JSON'), () => Promise.reject(new Error('a bug'))]) {
      expect(await client({ onEvent, failsafe: 'grant' }).withLock(key, () => 'ran')).toBe('ran');
    }
  });
});
