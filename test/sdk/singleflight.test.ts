import { AsyncLocalStorage } from 'node:async_hooks';
import { DatabaseSync } from 'node:sqlite';
import { describe, expect, vi } from 'vitest';
import { crowd, failsWith, heldWork, NOBODY } from '../support/lock-checks.ts';
import { COPIED } from '../support/values.ts';
import { advance, follow, inTime, test } from './clock-test.ts';

/** Starts a flight whose work the test ends. */
async function lead(locks, key, options?) {
  const held = heldWork();
  const call = follow(locks.singleflight(key, held.work, options));
  return { ...held, call, lease: await held.started };
}

/** A cache that gives these answers, one for each read. */
const reads = (...answers: unknown[]) => vi.fn(() => answers.shift());

describe('the cache', () => {
  test('a hit takes no lock, even if it is falsy', async ({ backend, locks, key }) => {
    backend.setReachable(false);
    for (const hit of ['page', 0, '', false]) {
      expect(await locks.singleflight(key, vi.fn(), { cached: async () => hit })).toBe(hit);
    }
  });

  test('null and undefined are misses', async ({ locks, key }) => {
    const cached = reads(null, undefined);
    expect(await locks.singleflight(key, () => 'fresh', { cached })).toBe('fresh');
    expect(cached).toHaveBeenCalledTimes(2);
  });

  test('a hit under the lock spares the work, and gives done', async ({ locks, rival, key }) => {
    const lease = await rival.acquire(key);
    const work = vi.fn();
    const call = locks.singleflight(key, work, { cached: reads(null, 'filled') });
    await advance(0);
    const waiter = rival.acquireForAny(key);
    await advance(0);
    await lease.release();
    expect(await call).toBe('filled');
    expect(await waiter).toEqual({ status: 'done', value: { result: 'filled' } });
    expect(work).not.toHaveBeenCalled();
  });

  test('it is read again after done', async ({ locks, rival, key }) => {
    const { finish } = await lead(rival, key, { share: false });
    const call = locks.singleflight(key, vi.fn(), { cached: reads(null, 'filled') });
    await advance(0);
    finish('unshared');
    expect(await call).toBe('filled');
  });

  test('an error from it reaches the caller, and frees the key', async ({ locks, key }) => {
    const cached = vi.fn().mockReturnValueOnce(null).mockRejectedValue('cache is down');
    await expect(locks.singleflight(key, vi.fn(), { cached, stale: () => 'old' })).rejects.toBe(
      'cache is down',
    );
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });
});

describe('the result', () => {
  async function resultForWaiter({ locks, rival, key }, result: unknown, options?) {
    const { finish, call } = await lead(rival, key, options);
    const waiter = locks.singleflight(key, () => 'worked again');
    await advance(0);
    finish(result);
    const got = await waiter;
    await advance(0);
    expect(call.value).toBe(result);
    return got;
  }

  test('travels whole', async ({ locks, rival, key, events }) => {
    for (const result of [...Object.values(COPIED), 'x'.repeat(32_000)]) {
      expect(await resultForWaiter({ locks, rival, key }, result)).toStrictEqual(result);
    }
    expect(events).toEqual([]);
  });

  test.for([
    ['would change', new (class Page {})(), 'an instance of Page'],
    ['is too large', 'x'.repeat(33_000), 'too large to send'],
  ])('stays behind if it %s, with an event', async ([, result, reason], { locks, rival, key, events }) => {
    expect(await resultForWaiter({ locks, rival, key }, result)).toBe('worked again');
    expect(events).toMatchObject([
      { type: 'unshared', key, error: { message: expect.stringContaining(reason) } },
    ]);
  });

  test.for([
    ['a Date', () => ({ at: new Date(5) })],
    ['a Map', () => new Map([[1, 2]])],
    ['an undefined field', () => ({ nickname: undefined })],
    [
      'a node:sqlite row',
      () => new DatabaseSync(':memory:').prepare("select 1 as n, x'00ff' as bytes").get(),
    ],
  ])('with %s is made once for five clients', async ([, make], { client, key, events }) => {
    const work = vi.fn(() => new Promise((resolve) => setTimeout(() => resolve(make()), 500)));
    const calls = Array.from({ length: 5 }, () => client().singleflight(key, work, { waitMs: 1500 }));
    expect(await inTime(Promise.all(calls))).toStrictEqual(Array.from({ length: 5 }, make));
    expect([work.mock.calls.length, events]).toEqual([1, []]);
  });

  test('that is encoded is reported by a waiter with no decode', async ({ locks, rival, key, events }) => {
    const share = { encode: String, decode: Number };
    expect(await resultForWaiter({ locks, rival, key }, 1, { share })).toBe('worked again');
    expect(events).toMatchObject([
      { type: 'unshared', error: { message: expect.stringContaining('decode') } },
    ]);
  });

  test('an error from encode or decode reaches the caller, and frees the key', async ({
    locks,
    rival,
    key,
  }) => {
    const broken = () => Promise.reject('broken');
    await expect(
      locks.singleflight(key, () => 1, { share: { encode: broken, decode: Number } }),
    ).rejects.toBe('broken');
    const share = { encode: String, decode: broken };
    const { finish, call } = await lead(rival, key, { share });
    const waiters = [locks, rival].map((each) => follow(each.singleflight(key, vi.fn(), { share })));
    await advance(0);
    finish(1);
    await advance(0);
    expect([call, ...waiters]).toMatchObject([{ value: 1 }, { error: 'broken' }, { error: 'broken' }]);
    expect(await crowd(locks, key)).toEqual(NOBODY);
  });

  test('stays behind with share: false', async ({ locks, rival, key, events }) => {
    expect(await resultForWaiter({ locks, rival, key }, 'private', { share: false })).toBe('worked again');
    expect(events).toEqual([]);
  });

  test("is not mistaken for another holder's value", async ({ locks, rival, key }) => {
    for (const value of [undefined, null, 'text', { other: 1 }, new Map()]) {
      const lease = await rival.acquire(key);
      const waiter = locks.singleflight(key, () => 'mine');
      await advance(0);
      await lease.complete(value);
      expect(await waiter).toBe('mine');
    }
  });

  test('if missing, is asked for again for me, within the same waitMs', async ({ locks, rival, key }) => {
    const lease = await rival.acquire(key);
    const next = rival.acquire(key);
    const waiter = follow(locks.singleflight(key, vi.fn(), { waitMs: 1000 }));
    await advance(600);
    await lease.complete();
    await next;
    await advance(399);
    expect((await rival.inspect(key)).waiters).toMatchObject([{ mode: 'me' }]);
    await advance(1);
    expect(waiter.error).toMatchObject({ code: 'timeout' });
  });
});

describe('failure', () => {
  test('stale covers timeout, queue_full and unavailable, unless it misses', async ({
    backend,
    locks,
    rival,
    key,
  }) => {
    await rival.acquire(key);
    for (const code of ['timeout', 'queue_full', 'unavailable'] as const) {
      backend.setReachable(code !== 'unavailable');
      const maxQueue = code === 'queue_full' ? 0 : 1;
      const call = (stale) => inTime(locks.singleflight(key, vi.fn(), { maxQueue, stale }));
      expect(await call(async () => 0)).toBe(0);
      await failsWith(call(reads(null)), code, key);
      await failsWith(call(undefined), code);
    }
  });

  test("stale does not cover the work's own timeout", async ({ locks, key }) => {
    await locks.acquire('inner');
    const work = () => locks.acquire('inner', { waitMs: 0 });
    await failsWith(locks.singleflight(key, work, { stale: () => 'old' }), 'timeout', 'inner');
  });

  test("an error goes to the work's callers, and the next client takes over", async ({
    locks,
    rival,
    key,
  }) => {
    const { fail, call } = await lead(locks, key);
    const calls = [call, ...[locks, rival].map((each) => follow(each.singleflight(key, () => 'second try')))];
    await advance(0);
    fail('broken');
    await advance(0);
    expect(calls).toMatchObject([{ error: 'broken' }, { error: 'broken' }, { value: 'second try' }]);
  });

  test('losing the lease does not fail the work', async ({ locks, rival, key }) => {
    const { finish, call, lease } = await lead(locks, key);
    await rival.forceRelease(key);
    finish('all the same');
    await advance(0);
    expect([lease.signal.aborted, call.value]).toEqual([true, 'all the same']);
  });

  test('bad input is refused even when the cache would answer', async ({ locks, key }) => {
    for (const [name, value] of Object.entries({ stale: 'old', share: 0, weight: 2, cache: () => 1 })) {
      await failsWith(
        locks.singleflight(key, vi.fn(), { cached: () => 'hit', [name]: value }),
        'invalid',
        name,
      );
    }
  });
});

describe('callers on one client', () => {
  test("share one place in the queue, and the first caller's work", async ({ locks, rival, key }) => {
    const lease = await rival.acquire(key);
    const calls = [1, 2, 3].map((n) => locks.singleflight(key, () => n, { maxQueue: 1 }));
    await advance(0);
    expect(await crowd(rival, key)).toEqual({ holding: 1, waiting: 1 });
    await lease.release();
    expect(await Promise.all(calls)).toEqual([1, 1, 1]);
    expect(await locks.singleflight(key, () => 'a new flight')).toBe('a new flight');
  });

  test('keep their own signal and waitMs, and the place lasts while any waits', async ({
    locks,
    rival,
    key,
  }) => {
    const lease = await rival.acquire(key);
    const stop = new AbortController();
    const calls = [{ waitMs: 100 }, { signal: stop.signal }, { waitMs: 200, stale: () => 'old' }, {}].map(
      (options, at) => follow(locks.singleflight(key, () => `work ${at}`, options)),
    );
    await advance(50);
    const behind = follow(rival.acquireForAny(key));
    stop.abort('enough');
    await advance(20_000);
    await lease.release();
    await advance(0);
    expect(calls).toMatchObject([
      { error: { code: 'timeout' } },
      { error: 'enough' },
      { value: 'old' },
      { value: 'work 0' },
    ]);
    expect(behind.value).toEqual({ status: 'done', value: { result: 'work 0' } });
  });

  test.for([
    ['its own work', {}, { list: [1] }],
    ['work that is not shared', { share: false }, { list: [1] }],
    ['work that is too large to travel', {}, { list: [1], text: 'x'.repeat(40_000) }],
  ])('each get a copy of the result of %s', async ([, options, result], { locks, key }) => {
    const before = structuredClone(result);
    const change = (got) => got.list.push(2) && got;
    const calls = [1, 2, 3].map(() => locks.singleflight(key, () => result, options).then(change));
    const results = await Promise.all(calls);
    expect(results).toEqual(Array(3).fill({ ...before, list: [1, 2] }));
    expect(results[0]).toBe(result);
  });

  test.for(['another client', 'the cache'])(
    'each get a copy of a result from %s',
    async (from, { locks, rival, key }) => {
      const { finish } = await lead(rival, key);
      const cached = from === 'the cache' ? reads(null, [1]) : undefined;
      const calls = [{ cached }, {}].map((options) => locks.singleflight(key, vi.fn(), options));
      await advance(0);
      finish([1]);
      const [first, second] = await Promise.all(calls);
      first.push(2);
      expect(second).toEqual([1]);
    },
  );

  test.for([{}, { share: false }])(
    'each get a copy of a result with a Date, given %j',
    async (options, { locks, key }) => {
      const work = vi.fn(() => ({ at: new Date(5) }));
      const calls = ['ann', 'bob'].map(async (user) =>
        Object.assign(await locks.singleflight(key, work, options), { user }),
      );
      expect(await Promise.all(calls)).toEqual(['ann', 'bob'].map((user) => ({ at: new Date(5), user })));
      expect(work).toHaveBeenCalledOnce();
    },
  );

  test.for([{}, { share: false }])(
    'each run their own work if the result is a Response, given %j',
    async (options, { locks, key, events }) => {
      const users = ['ann', 'bob', 'cy'];
      const calls = users.map(async (user) =>
        (await locks.singleflight(key, (lease) => lease.holdFor(new Response(user)), options)).text(),
      );
      expect(await Promise.all(calls)).toEqual(users);
      expect(events[0]).toMatchObject({
        type: 'unshared',
        key,
        error: { message: expect.stringContaining('Response') },
      });
      expect(await crowd(locks, key)).toEqual(NOBODY);
    },
  );

  test('get the result of a first that has timed out, with share: false', async ({ locks, rival, key }) => {
    const lease = await rival.acquire(key);
    const calls = [100, 1000].map((waitMs) =>
      follow(locks.singleflight(key, () => [waitMs], { waitMs, share: false })),
    );
    await advance(200);
    await lease.release();
    await advance(0);
    expect(calls).toMatchObject([{ error: { code: 'timeout' } }, { value: [100] }]);
  });

  test("are not failed by the first one's abort, whatever error its work makes of it", async ({
    locks,
    key,
  }) => {
    const stop = new AbortController();
    const { fail, call } = await lead(locks, key, { signal: stop.signal });
    const others = [2, 3].map((n) => follow(locks.singleflight(key, () => `work ${n}`)));
    await advance(0);
    stop.abort();
    fail('query cancelled');
    await advance(0);
    expect([call, ...others]).toMatchObject([
      { error: 'query cancelled' },
      { value: 'work 2' },
      { value: 'work 2' },
    ]);
  });

  test("keep their deadline when they ask again after the first one's abort", async ({
    locks,
    rival,
    key,
  }) => {
    const stop = new AbortController();
    const { fail } = await lead(locks, key, { signal: stop.signal });
    const second = follow(locks.singleflight(key, vi.fn(), { waitMs: 1000 }));
    void rival.acquire(key);
    await advance(600);
    stop.abort();
    fail(stop.signal.reason);
    await advance(399);
    expect(second.state).toBe('pending');
    await advance(1);
    expect(second.error).toMatchObject({ code: 'timeout' });
  });

  test("keep the place when the first aborts in the queue, and the next one's work runs in its own context", async ({
    locks,
    rival,
    key,
  }) => {
    const lease = await rival.acquire(key);
    const request = new AsyncLocalStorage();
    const stop = new AbortController();
    const abandoned = vi.fn();
    const calls = [
      request.run('first', () => follow(locks.singleflight(key, abandoned, { signal: stop.signal }))),
      request.run('second', () => follow(locks.singleflight(key, () => request.getStore()))),
    ];
    await advance(0);
    void rival.acquire(key);
    stop.abort('enough');
    await advance(0);
    await lease.release();
    await advance(0);
    expect(calls).toMatchObject([{ error: 'enough' }, { value: 'second' }]);
    expect(abandoned).not.toHaveBeenCalled();
  });

  test.for([{ shared: true }, { limit: 2 }])(
    "do not run the next one's work under the %j of a first that aborted",
    async (weaker, { locks, rival, key }) => {
      const lease = await rival.acquire(key);
      const stop = new AbortController();
      const work = vi.fn(async () => (await rival.inspect(key)).holders.map(({ limit }) => limit));
      const calls = [
        follow(locks.singleflight(key, work, { ...weaker, signal: stop.signal })),
        follow(locks.singleflight(key, work)),
      ];
      await advance(0);
      const sharing = rival.acquire(key, weaker);
      stop.abort('enough');
      await advance(0);
      await lease.release();
      await advance(0);
      expect(work).not.toHaveBeenCalled();
      await (await sharing).release();
      await advance(0);
      expect(calls).toMatchObject([{ error: 'enough' }, { value: [1] }]);
    },
  );

  test("do not run the next one's work under the failsafe of a first that aborted", async ({
    backend,
    locks,
    rival,
    key,
  }) => {
    await rival.acquire(key);
    const stop = new AbortController();
    const work = vi.fn();
    const calls = [
      follow(locks.singleflight(key, work, { failsafe: 'grant', signal: stop.signal })),
      follow(locks.singleflight(key, work)),
    ];
    await advance(0);
    stop.abort('enough');
    backend.setReachable(false);
    await advance(5000);
    expect(calls).toMatchObject([{ error: 'enough' }, { error: { code: 'unavailable' } }]);
    expect(work).not.toHaveBeenCalled();
  });

  test('give up the place when the last has left', async ({ locks, rival, key }) => {
    const lease = await rival.acquire(key);
    const work = vi.fn();
    await inTime(Promise.allSettled([100, 200].map((waitMs) => locks.singleflight(key, work, { waitMs }))));
    expect(await crowd(rival, key)).toEqual({ holding: 1, waiting: 0 });
    await lease.release();
    await advance(1000);
    expect(work).not.toHaveBeenCalled();
  });

  test("waitMs and signal cover the wait for another's work, but not one's own", async ({ locks, key }) => {
    const options = { waitMs: 100 };
    const stop = new AbortController();
    const { finish, call } = await lead(locks, key, { ...options, signal: stop.signal });
    const joined = follow(locks.singleflight(key, vi.fn(), options));
    stop.abort();
    await advance(60_000);
    finish('slow');
    await advance(0);
    expect([call, joined]).toMatchObject([{ value: 'slow' }, { error: { code: 'timeout' } }]);
  });

  test("a caller with waitMs: Infinity outlasts an outage that fails the first's call", async ({
    backend,
    locks,
    key,
  }) => {
    backend.setReachable(false);
    const calls = [1000, Infinity].map((waitMs) =>
      follow(locks.singleflight(key, () => 'fresh', { waitMs })),
    );
    await advance(5000);
    backend.setReachable(true);
    await advance(20_000);
    expect(calls).toMatchObject([{ error: { code: 'unavailable' } }, { value: 'fresh' }]);
  });

  test('do not join work that has lost its lease', async ({ locks, rival, key }) => {
    await lead(locks, key);
    await rival.forceRelease(key);
    await advance(0);
    expect(await inTime(locks.singleflight(key, () => 'my own'))).toBe('my own');
  });

  test('do not join work that runs under less than their minScope', async ({ backend, client, key }) => {
    const locks = client({ failsafe: 'grant' });
    backend.setReachable(false);
    await lead(locks, key);
    await failsWith(inTime(locks.singleflight(key, vi.fn(), { minScope: 'global' })), 'unavailable');
  });

  test('close rejects those who wait, and lets the work end', async ({ locks, rival, key }) => {
    const { finish, call } = await lead(locks, key);
    const [joined, elsewhere] = [locks, rival].map((each) => follow(each.singleflight(key, vi.fn())));
    await advance(0);
    const closing = locks.close();
    finish('in time');
    await inTime(closing);
    expect([call, joined, elsewhere]).toMatchObject([
      { value: 'in time' },
      { error: { code: 'closed' } },
      { value: 'in time' },
    ]);
  });
});
