import { describe, expect, test } from 'vitest';
import { memory } from '../../sdk/backends/memory/memory.ts';
import { scene, TRANSPORTS } from './scene.ts';

const MINUTE_MS = 60_000;

describe.each(TRANSPORTS)('over %s', (transport) => {
  test('the SDK takes turns on the real object, on a fake clock', async () => {
    const { world, timeline, client, finish, watch } = scene(transport);
    const [first, second] = [client().locks, client().locks];
    const lease = await finish(first.acquire('k'));
    const next = watch(second.acquire('k'));
    await timeline.pass(25_000);
    expect(next).toEqual({});
    expect(await finish(first.inspect('k'))).toMatchObject({ holders: [{ fence: lease.fence }], waiting: 1 });

    expect(await finish(lease.release())).toBe(true);
    await timeline.pass(50);
    expect(next.value.fence).toBeGreaterThan(lease.fence);
    expect(await finish(next.value.release())).toBe(true);
    await world.checkNothingIsLeft();
  });

  test('waiters keep their places for minutes, with no fallback, and each gets a full TTL', async () => {
    const { timeline, client, finish, count } = scene(transport);
    const lease = await finish(client().locks.acquire('k', { ttlMs: 10 * MINUTE_MS }));
    const served = [];
    const waiters = [0, 1, 2].map(() => client({ fallback: memory(), failsafe: 'grant' }));
    for (const [place, { locks, machine }] of waiters.entries()) {
      const work = async ({ scope }) => {
        await machine.sleep(900);
        served.push([place, scope]);
      };
      void locks.withLock('k', work, { waitMs: Infinity, ttlMs: 1000, autoRenew: false });
      await timeline.pass(40_000);
    }
    await timeline.pass(5 * MINUTE_MS);
    await finish(lease.release());
    await timeline.pass(5000);

    expect(served).toEqual([0, 1, 2].map((place) => [place, 'global']));
    expect(waiters.flatMap(({ events }) => events)).toEqual([]);
    // An open request keeps the object awake.
    if (transport === 'http') expect(count('key: wait taken over')).toBeGreaterThan(3);
    else expect(count('object: woke from hibernation')).toBeGreaterThan(2);
  });

  test('the first waiter is granted when the lease runs out, though no message arrives', async () => {
    const { timeline, client, finish } = scene(transport);
    const holder = client();
    await finish(holder.locks.acquire('k', { ttlMs: 20_000 }));
    holder.machine.kill();
    await finish(client().locks.acquire('k'));
    expect(timeline.nowMs).toBeCloseTo(20_000, -2);
  });

  test('a hundred killed waiters cost the next one no time', async () => {
    const { timeline, client, finish, watch, ledger } = scene(transport);
    const lease = await finish(client().locks.acquire('k'));
    const doomed = client();
    for (let count = 0; count < 100; count++) watch(doomed.locks.acquire('k'));
    await timeline.pass(100);
    const survivor = watch(client().locks.acquire('k'));
    await timeline.pass(100);
    expect(ledger('k').waiting).toBe(101);
    doomed.machine.kill();
    await timeline.pass(20);
    await finish(lease.release());
    await timeline.pass(20);
    expect(survivor.value.scope).toBe('global');
  });

  test.each(['abort', 'timeout', 'timeout with a late alarm'])(
    'at the instant of the grant, %s leaves the caller with the lease or the key free',
    async (ending) => {
      const outcomes = new Set();
      const endsAtMs = ending === 'timeout with a late alarm' ? 1250 : 1000;
      for (let offsetMs = -260; offsetMs <= 30; offsetMs += offsetMs < -30 ? 23 : 1) {
        const { timeline, faults, client, finish, watch, ledger } = scene(transport, 1000 + offsetMs);
        if (endsAtMs > 1000) faults.plan('late alarm', /^/, { ms: MINUTE_MS, times: Infinity });
        const lease = await finish(client().locks.acquire('k'));
        const controller = new AbortController();
        const options = ending === 'abort' ? { signal: controller.signal } : { waitMs: 1000 };
        const wait = watch(client().locks.acquire('k', { ...options, minHoldMs: MINUTE_MS }));
        timeline.after(1000, () => controller.abort());
        timeline.after(endsAtMs + offsetMs, () => void lease.release());
        await timeline.pass(1700);

        expect(wait.atMs).toBeDefined();
        expect([ledger('k').holders, ledger('k').waiting]).toEqual([wait.value ? 1 : 0, 0]);
        outcomes.add(wait.value ? 'lease' : 'nothing');
      }
      expect(outcomes).toEqual(new Set(['lease', 'nothing']));
    },
  );

  test('an acquire whose reply is lost is sent again, and granted once', async () => {
    const { timeline, faults, client, finish, count, ledger } = scene(transport);
    if (transport === 'websocket') faults.plan('broken socket', /locked/);
    else faults.plan('reset connection', /acquire/);
    faults.plan('unseen hang-up', /acquire/);
    const lease = await finish(client().locks.acquire('k'));
    await timeline.pass(5000);
    expect(count('fault: broken socket') + count('fault: reset connection')).toBe(1);
    expect([count('key: granted'), ledger('k').waiting, ledger('k').holds(lease.fence)]).toEqual([
      1,
      0,
      true,
    ]);
  });

  test.each([[['a']], [['a', 'b']]])(
    'a TTL too short for the round trip ends an endless wait for %j',
    async (keys) => {
      const outcomes = new Set();
      for (let latencyMs = 10; latencyMs < 400; latencyMs += 20) {
        const { world, timeline, client } = scene(transport);
        world.latencyMs = latencyMs;
        const asking = client().locks.acquireAll(keys, { ttlMs: 100, waitMs: Infinity });
        const outcome = asking.then(
          () => 'lease',
          ({ message }) => /Raise ttlMs/.exec(message)?.[0],
        );
        outcomes.add(await timeline.finish(outcome, MINUTE_MS));
      }
      expect(outcomes).toEqual(new Set(['lease', 'Raise ttlMs']));
    },
  );
});

test.each(['acquire', 'singleflight'])(
  '%s keeps its deadline when its request is lost while the key answers others',
  async (call) => {
    const { timeline, faults, client, finish } = scene('http');
    const { locks } = client();
    // Its renewals show that the key is not silent.
    await finish(locks.acquire('k', { ttlMs: 1000 }));
    faults.plan('lost request', /acquire/);
    const options = { waitMs: 500 };
    const asking =
      call === 'acquire' ? locks.acquire('k', options) : locks.singleflight('k', () => 1, options);
    await expect(finish(asking)).rejects.toMatchObject({ code: 'timeout' });
    // Three timeouts, by when silence would have shown, and the last words.
    expect(timeline.nowMs).toBeLessThan(6600);
  },
);

test('singleflight keeps its deadline while grants run out on their way', async () => {
  const { world, timeline, client, finish } = scene('http');
  world.latencyMs = 300;
  const flying = client().locks.singleflight('k', () => 1, { ttlMs: 100, waitMs: 500 });
  await expect(finish(flying)).rejects.toMatchObject({ code: 'queue_full' });
  expect(timeline.nowMs).toBeLessThan(1500);
});

test('a waiter whose machine vanished, with its socket left open, is passed over after 30 s', async () => {
  const { timeline, client, finish, watch, count } = scene('websocket');
  const lease = await finish(client().locks.acquire('k', { ttlMs: 10 * MINUTE_MS }));
  const vanishing = client();
  watch(vanishing.locks.acquire('k', { waitMs: Infinity }));
  await timeline.pass(100);
  const next = watch(client().locks.acquire('k', { waitMs: Infinity }));
  vanishing.machine.silentUntilMs = 60 * MINUTE_MS;
  vanishing.machine.kill();
  await timeline.pass(31_000);
  await finish(lease.release());
  await timeline.pass(20);
  expect([next.value.scope, count('key: silent waiter dropped')]).toEqual(['global', 1]);
});
