import { getEventListeners } from 'node:events';
import { describe, expect, vi } from 'vitest';
import { createLocks, edge, LockError, memory } from '../../sdk/index.ts';
import { crowd, failsWith, heldWork, NOBODY } from '../support/lock-checks.ts';
import { advance, follow, inTime, test } from './clock-test.ts';

const refuses = (make: () => unknown, wording: string) =>
  failsWith((async () => make())(), 'invalid', wording);

describe('setting up', () => {
  test('createLocks refuses a bad option by name', async () => {
    const backend = memory();
    const bad = { backend: memory, fallback: 'sqlite', failsafe: 'open', prefix: 1, onEvent: {}, url: 'x' };
    for (const [name, value] of Object.entries(bad))
      await refuses(() => createLocks({ backend, [name]: value }), name);
    for (const [name, value] of Object.entries({ limit: 2, weight: 1, shared: true, ttlMs: 1, ttl: 500 })) {
      await refuses(() => createLocks({ backend, defaults: { [name]: value } }), name);
    }
    await refuses(() => createLocks({ backend, fallback: backend }), 'fallback');
  });

  test('edge refuses a bad option by name, and never repeats a secret', async () => {
    const bad = {
      url: [undefined, '', 'locks.example.com', 'ftp://example.com', 'https://me:hunter2@example.com'],
      token: [undefined, '', ' ', 'hunter2\r\nx-other: header', 7],
      fetch: [{}, 'fetch'],
      transport: ['ws'],
      timeoutMs: [0, Number.NaN],
      timeout: [1000],
    };
    for (const [name, values] of Object.entries(bad)) {
      for (const value of values) {
        const error = await refuses(
          () => edge({ url: 'https://example.com', token: 't', [name]: value }),
          name,
        );
        expect(error.message).not.toContain('hunter2');
      }
    }
  });

  test('a client does nothing until its first call', async () => {
    const fetch = vi.fn();
    const locks = createLocks({ backend: edge({ token: 't', fetch }), fallback: memory() });
    expect(vi.getTimerCount()).toBe(0);
    await locks.close();
    expect(fetch).not.toHaveBeenCalled();
  });

  test('defaults apply to every call, unless it has its own', async ({ client }) => {
    const locks = client({ defaults: { ttlMs: 5000, owner: 'billing', waitMs: 0 } });
    await locks.acquire('a', { ttlMs: undefined });
    await locks.acquireAll(['b'], { ttlMs: 7000 });
    expect((await locks.inspect('a')).holders).toMatchObject([{ owner: 'billing', expiresInMs: 5000 }]);
    expect((await locks.inspect('b')).holders).toMatchObject([{ owner: 'billing', expiresInMs: 7000 }]);
    const calls = [locks.acquireForAny('a'), locks.singleflight('a', () => 1)].map(follow);
    await advance(0);
    expect(calls).toMatchObject([{ error: { code: 'timeout' } }, { error: { code: 'timeout' } }]);
  });

  test('the prefix counts towards the length of a key', async ({ client }) => {
    const locks = client({ prefix: 'p'.repeat(1000) });
    await locks.acquire('k'.repeat(24));
    await failsWith(locks.acquire('k'.repeat(25)), 'invalid', 'prefix');
    await failsWith(locks.acquire(''), 'invalid', 'key');
  });

  test('calls work when they are taken off their object', async ({ locks: { acquire, close }, key }) => {
    const { release, signal } = await acquire(key);
    expect([await release(), signal.aborted]).toEqual([true, false]);
    await close();
  });
});

describe('tickets', () => {
  test('resume renews, and then keeps the lease alive', async ({ client, key }) => {
    const ticket = (await client({ prefix: 'app:' }).acquire(key)).detach();
    await advance(9000);
    await failsWith(client({ prefix: 'other:' }).resume(ticket), 'invalid', 'prefix');
    const lease = await client({ prefix: 'app:' }).resume(ticket);
    await advance(60_000);
    expect([lease.key, await lease.release()]).toEqual([key, true]);
  });

  test('a ticket stays good after an outage, and never reaches the failsafe', async ({
    backend,
    client,
    key,
  }) => {
    const locks = client({ failsafe: 'grant' });
    const ticket = (await locks.acquire(key)).detach();
    backend.setReachable(false);
    await failsWith(inTime(locks.resume(ticket)), 'unavailable');
    backend.setReachable(true);
    expect((await locks.resume(ticket)).scope).toBe('global');
  });

  test('a ticket that is cut short, or of a newer format, is refused', async ({ locks, key }) => {
    const ticket = (await locks.acquire(key)).detach();
    await failsWith(locks.resume(ticket.slice(0, -10)), 'invalid', 'ticket');
    await failsWith(locks.resume(ticket.replace('1.', '2.')), 'invalid', 'newer');
  });

  test('with graceMs, a detached lease can still be resumed at once', async ({ locks, rival, key }) => {
    const ticket = (await locks.acquire(key, { graceMs: 1000 })).detach();
    const lease = await rival.resume(ticket);
    await advance(60_000);
    expect(await lease.release()).toBe(true);
  });
});

describe('close', () => {
  test('aborts running work, keeps its lock until it ends, and then releases', async ({
    locks,
    rival,
    key,
  }) => {
    const { work, started, finish } = heldWork();
    const call = locks.withLock(key, work);
    const { signal } = await started;
    const closing = follow(locks.close());
    await advance(60_000);
    expect(signal.reason).toMatchObject({ code: 'closed' });
    expect(closing.state).toBe('pending');
    expect(await rival.tryAcquire(key)).toBeNull();

    finish('finished');
    expect(await call).toBe('finished');
    await advance(0);
    expect(closing.state).toBe('resolved');
    expect(await crowd(rival, key)).toEqual(NOBODY);
  });

  test('refuses every later call, and may be called again', async ({ locks, key }) => {
    const ticket = (await locks.acquire(key)).detach();
    await Promise.all([locks.close(), locks.close()]);
    const { acquire, tryAcquire, acquireForAny, inspect, forceRelease } = locks;
    for (const call of [acquire, tryAcquire, acquireForAny, inspect, forceRelease])
      await failsWith(call(key), 'closed');
    for (const call of [locks.withLock, locks.singleflight]) await failsWith(call(key, vi.fn()), 'closed');
    await failsWith(locks.acquireAll([key]), 'closed');
    await failsWith(locks.resume(ticket), 'closed');
  });

  test('gives back a grant that was on its way', async ({ locks, rival, key }) => {
    const call = follow(locks.acquireAll([key, 'b'], { minHoldMs: 60_000 }));
    await locks.close();
    expect(call.error).toMatchObject({ code: 'closed' });
    await rival.acquireAll([key, 'b'], { waitMs: 0 });
  });

  test('stops the probes and reports no loss', async ({ backend, locks, events, key }) => {
    await locks.acquire(key);
    backend.setReachable(false);
    await locks.acquire('b', { failsafe: 'grant' });
    await inTime(locks.close());
    events.length = 0;
    backend.setReachable(true);
    await advance(3_600_000);
    expect(events).toEqual([]);
    expect(vi.getTimerCount()).toBe(0);
  });

  test('is what disposing of a client does', async ({ client, rival, key }) => {
    {
      await using locks = client();
      await locks.acquire(key);
    }
    expect(await crowd(rival, key)).toEqual(NOBODY);
  });
});

test("an abort's reason passes as it is, even if it is a LockError", async ({ locks, key }) => {
  await locks.acquire(key);
  for (const code of ['timeout', 'unavailable', 'lease_lost'] as const) {
    const stop = new AbortController();
    const options = { signal: stop.signal, waitMs: 1000, failsafe: 'grant' } as const;
    const stale = () => 'stale';
    const calls = [
      locks.tryAcquire(key, options),
      locks.acquireAll([key, 'b', 'c'], options),
      locks.singleflight(key, stale, { ...options, stale }),
    ].map(follow);
    await advance(10);
    stop.abort(new LockError(code, 'From an outer lease.'));
    await advance(10);
    for (const { error } of calls) expect(error).toBe(stop.signal.reason);
  }
});

test('many calls for many keys put no more than ten listeners on a signal, above which Node 20 warns', async ({
  locks,
}) => {
  const { addEventListener } = EventTarget.prototype;
  let most = 0;
  using _ = vi.spyOn(AbortSignal.prototype, 'addEventListener').mockImplementation(function (...given) {
    addEventListener.apply(this, given);
    most = Math.max(most, getEventListeners(this, 'abort').length);
  });
  const { signal } = new AbortController();
  const keys = Array.from({ length: 64 }, (_, at) => `key ${at}`);
  await Promise.all(keys.slice(0, 12).map(() => locks.withLock(keys, () => {}, { signal })));
  expect(most).toBeGreaterThan(0);
  expect(most).toBeLessThanOrEqual(10);
});
