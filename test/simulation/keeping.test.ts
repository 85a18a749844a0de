import { expect, test } from 'vitest';
import { scene } from './scene.ts';

const KEEP_MS = 1000;
const defaults = { keepMs: KEEP_MS };

/** A client that keeps the key `a`, and one that does not ask for `keepMs`. */
async function keeping(options = () => ({})) {
  const stage = scene('websocket');
  const { world, service, finish, client, count } = stage;
  const keeper = client({ defaults, ...options(world) });
  const backend = world.edge(service, { timeoutMs: 300 });
  const other = client({ backend, failsafe: 'grant' });
  const cycle = (key = 'a', more = {}) => finish(keeper.locks.withLock(key, ({ fence }) => fence, more));
  await cycle();
  const fence = await cycle();
  expect(count('key: kept')).toBe(1);
  return { ...stage, keeper, other, cycle, fence };
}

test('a kept key is granted with no word to the key, and is given back when it has gone unused', async () => {
  const { timeline, count, cycle, fence, ledger, world } = await keeping();
  for (let at = 1; at <= 50; at++) expect(await cycle()).toBe(fence + at);
  expect([count('key: granted'), ledger('a').holders]).toEqual([2, 1]);
  await timeline.pass(KEEP_MS);
  expect([ledger('a').holders, count('key: expired')]).toEqual([0, 0]);
  await world.checkNothingIsLeft();
});

test.each([{}, { waitMs: 0 }, { waitMs: 1 }, { maxQueue: 0 }, { shared: true }])(
  'another client gets a kept key at once with %j',
  async (options) => {
    const { timeline, finish, other, cycle } = await keeping();
    const [fence, sinceMs] = [await cycle(), timeline.nowMs];
    expect((await finish(other.locks.acquire('a', options))).fence).toBeGreaterThan(fence);
    expect(timeline.nowMs - sinceMs).toBeLessThan(50);
  },
);

test('a local holder keeps others out, gets its full TTL, and cannot detach', async () => {
  const { timeline, finish, keeper, other } = await keeping();
  const lease = await finish(keeper.locks.acquire('a'));
  expect(() => lease.detach()).toThrow('keepMs: 0');
  await timeline.pass(KEEP_MS / 4 + 20);
  keeper.machine.pause(5000);
  await timeline.pass(5010);
  expect(await finish(other.locks.tryAcquire('a'))).toBeNull();
  await timeline.pass(60_000);
  expect([lease.signal.aborted, await finish(lease.release())]).toEqual([false, true]);
});

test.each([
  { callers: 40, holdMs: 0, batch: 15 },
  { callers: 4, holdMs: 0, batch: 3 },
  { callers: 40, holdMs: 20, batch: 3 },
])(
  '$callers callers with holds of $holdMs ms let a waiter in after at most $batch more',
  async ({ callers, holdMs, batch }) => {
    const { timeline, finish, keeper, client, world } = await keeping();
    const grantedAtMs = [];
    let isOver = false;
    const work = () => {
      grantedAtMs.push(timeline.nowMs);
      return keeper.machine.sleep(holdMs);
    };
    const loops = Array.from({ length: callers }, async () => {
      while (!isOver) await keeper.locks.withLock('a', work);
    });
    await timeline.pass(500);
    const { keepers } = world.witness;
    const heard = keepers.heard.bind(keepers);
    let recalledAtMs = Infinity;
    keepers.heard = (machine, text) => {
      if (text.includes('recall')) recalledAtMs = Math.min(recalledAtMs, timeline.nowMs);
      heard(machine, text);
    };
    const lease = await finish(client().locks.acquire('a', { waitMs: 2000 }));
    isOver = true;
    expect(grantedAtMs.filter((atMs) => atMs > recalledAtMs).length).toBeLessThanOrEqual(batch);
    expect(timeline.nowMs - recalledAtMs).toBeLessThan(50 + holdMs + 20);
    await finish(Promise.all([lease.release(), ...loops]));
  },
);

test.each([
  [40, 15],
  [3, 3],
])('with %i callers waiting at a recall, %i go before the other client', async (callers, batch) => {
  const { timeline, finish, keeper, client } = await keeping();
  const lease = await finish(keeper.locks.acquire('a'));
  const order = [];
  const call = (locks, name) => locks.withLock('a', () => order.push(name));
  const calls = Array.from({ length: callers }, () => call(keeper.locks, 'early'));
  calls.push(call(client().locks, 'other'));
  await timeline.pass(30);
  calls.push(call(keeper.locks, 'late'));
  await finish(Promise.all([lease.release(), ...calls]));
  expect(order.indexOf('other')).toBe(batch);
});

test('local callers are served in order, and leave when their time is up or they abort', async () => {
  const { timeline, finish, keeper, watch } = await keeping();
  const lease = await finish(keeper.locks.acquire('a'));
  const [order, controller] = [[], new AbortController()];
  const calls = [{}, { waitMs: 100 }, { signal: controller.signal }, { waitMs: 0 }, {}].map((options, at) =>
    watch(keeper.locks.withLock('a', () => order.push(at), options)),
  );
  controller.abort('aborted');
  await timeline.pass(150);
  expect(calls.map(({ error }) => error?.code ?? error)).toEqual([
    undefined,
    'timeout',
    'aborted',
    'timeout',
    undefined,
  ]);
  await finish(lease.release());
  await timeline.pass(50);
  expect(order).toEqual([0, 4]);
});

test('a frozen keeper blocks its key for keepMs at most, and is not taken for an outage', async () => {
  const { timeline, finish, keeper, other } = await keeping();
  const sinceMs = timeline.nowMs;
  keeper.machine.pause(60_000);
  expect(await finish(other.locks.tryAcquire('a'))).toBeNull();
  expect((await finish(other.locks.inspect('a'))).holders).toHaveLength(1);
  expect(await finish(other.locks.acquire('a'))).toMatchObject({ scope: 'global' });
  expect(timeline.nowMs - sinceMs).toBeLessThan(KEEP_MS + 20);
  expect(other.events).toEqual([]);
});

test('the time that an earlier renewal promised does not outlive a keep', async () => {
  const { timeline, finish, faults, client, ledger, count } = scene('websocket');
  const { locks, machine } = client({ defaults });
  await finish(locks.withLock('a', () => {}));
  await finish(locks.withLock('a', (lease) => void lease.renew().catch(() => {})));
  expect(count('key: kept')).toBe(1);
  faults.plan('half-open socket', /renew/, { times: Infinity });
  machine.silentUntilMs = Infinity;
  const lease = await finish(locks.acquire('a'));
  await timeline.pass(KEEP_MS + 10);
  expect([ledger('a').holders, lease.signal.aborted]).toEqual([0, true]);
});

test('a keeper that is cut off stops granting after keepMs, though its lease has longer', async () => {
  const { timeline, finish, keeper, client, watch } = await keeping();
  const lease = await finish(keeper.locks.acquire('a'));
  await finish(lease.renew());
  const next = watch(keeper.locks.acquire('a'));
  keeper.machine.silentUntilMs = timeline.nowMs + 5000;
  expect(await finish(client().locks.forceRelease('a', lease.fence))).toBe(1);
  await timeline.pass(KEEP_MS);
  void lease.release();
  await timeline.pass(500);
  expect(next.value).toBeUndefined();
});

test('inspect and forceRelease see the true holder and fence', async () => {
  const idle = await keeping();
  expect((await idle.finish(idle.other.locks.inspect('a'))).holders).toEqual([]);

  const { finish, keeper, other, cycle } = await keeping();
  const earlier = await cycle();
  const lease = await finish(keeper.locks.acquire('a'));
  expect(await finish(other.locks.forceRelease('a', earlier))).toBe(0);
  expect((await finish(other.locks.inspect('a'))).holders).toMatchObject([{ fence: earlier + 1 }]);
  expect(await finish(other.locks.forceRelease('a', lease.fence))).toBe(1);
  await finish(keeper.machine.sleep(20));
  expect(lease.signal.reason).toMatchObject({ code: 'lease_lost', cause: 'forced' });
});

test('with a fallback, or with several keys, a kept lease still needs no round trip', async () => {
  const { timeline, cycle, count } = await keeping((world) => ({ fallback: world.sdk.memory() }));
  for (let at = 0; at < 3; at++) await cycle(['a', 'b']).catch(() => {});
  const [sinceMs, kept] = [timeline.nowMs, count('key: kept')];
  for (let at = 0; at < 20; at++) await cycle(at % 2 ? 'a' : ['a', 'b']);
  expect([kept, count('key: kept')]).toEqual([2, 2]);
  expect(timeline.nowMs - sinceMs).toBeLessThan(20);
});

test('an outage sends every local waiter on to the failsafe, and not one after another', async () => {
  const { timeline, finish, client, service } = scene();
  const { locks } = client({ defaults, failsafe: 'grant' });
  service.stopFor(60_000);
  const leases = await finish(Promise.all(Array.from({ length: 10 }, () => locks.acquire('a'))));
  expect(leases.map(({ scope }) => scope)).toEqual(Array(10).fill('none'));
  expect(timeline.nowMs).toBeLessThan(4500);
});

test.each([
  { keepMs: 0 },
  { onQueued() {} },
  { autoRenew: false },
  { graceMs: 0 },
  { limit: 2 },
  { ttlMs: 199 },
])('no key is kept with %j', async (options) => {
  const { finish, client, count } = scene('websocket');
  const { locks } = client({ defaults });
  for (let at = 0; at < 5; at++) await finish(locks.withLock('a', () => {}, options));
  expect([count('key: granted'), count('key: kept')]).toEqual([5, 0]);
});

test('a key is not kept if it is seldom used, or far away', async () => {
  for (const [pauseMs, latencyMs] of [
    [KEEP_MS / 2, 5],
    [0, 700],
  ]) {
    const { world, timeline, finish, client, count } = scene('websocket');
    world.latencyMs = latencyMs;
    const { locks } = client({ defaults });
    for (let at = 0; at < 5; at++)
      await finish(locks.withLock('a', () => {})).then(() => timeline.pass(pauseMs));
    expect([count('key: granted'), count('key: kept')]).toEqual([5, 0]);
  }
});

test('after each keep that went unused, more are skipped', async () => {
  const { finish, count, other, cycle } = await keeping();
  const keptAt = [];
  for (let at = 1; at <= 90; at++) {
    await finish(other.locks.withLock('a', () => {}));
    await cycle();
    if (count('key: kept') > keptAt.length + 1) keptAt.push(at);
  }
  expect(keptAt).toEqual([5, 22, 87]);
});

test('a client keeps 64 keys at most, and close gives them back', async () => {
  const { finish, client, count, ledger, world } = scene('websocket');
  const { locks } = client({ defaults });
  const keys = Array.from({ length: 70 }, (_, at) => `key ${at}`);
  const twice = (key) => locks.withLock(key, () => {}).then(() => locks.withLock(key, () => {}));
  await finish(Promise.all(keys.map(twice)));
  expect(count('key: kept')).toBe(64);
  await finish(locks.close());
  expect(keys.filter((key) => ledger(key).holders > 0)).toEqual([]);
  await world.checkNothingIsLeft();
});

test.each([0, 100])('close with a drain of %i ms keeps the key until running work ends', async (drainMs) => {
  const { finish, keeper, client, watch, ledger } = await keeping();
  let isWorking = false;
  const work = keeper.locks.withLock('a', async () => {
    isWorking = true;
    await keeper.machine.sleep(3 * KEEP_MS);
    isWorking = false;
  });
  const next = watch(keeper.locks.acquire('a'));
  await finish(keeper.machine.sleep(10));
  const closing = keeper.locks.close({ drainMs });
  expect(isWorking).toBe(true);
  expect(await finish(client().locks.withLock('a', () => isWorking))).toBe(false);
  await finish(Promise.all([work, closing]));
  expect([next.error.code, ledger('a').holders]).toEqual(['closed', 0]);
});

test('a slow release on one key costs the other keys one keep', async () => {
  const { timeline, finish, faults, client, count } = scene('websocket');
  const { locks } = client({ defaults });
  const cycle = (key) => finish(locks.withLock(key, () => {}));
  const slow = await finish(locks.acquire('slow'));
  const lease = await finish(locks.acquire('a'));
  faults.plan('late frame', /release/, { ms: KEEP_MS / 3 });
  const releasing = slow.release();
  await timeline.pass(20);
  await finish(Promise.all([lease.release(), releasing]));
  await cycle('a');
  expect(count('key: kept')).toBe(0);
  await cycle('a');
  expect(count('key: kept')).toBe(1);
});

test('a keeper asks the key again after a suspension that only its wall clock counted', async () => {
  const { keeper, cycle, count } = await keeping();
  keeper.machine.wallOffsetMs += KEEP_MS;
  await cycle();
  expect(count('key: granted')).toBe(3);
});

test.each([
  { heldMs: 0, advice: 'Set keepMs: 0' },
  { heldMs: KEEP_MS / 2, advice: 'Raise ttlMs' },
])('a lease that runs out in a pause after $heldMs ms says "$advice"', async ({ heldMs, advice }) => {
  const { timeline, finish, keeper } = await keeping();
  const lease = await finish(keeper.locks.acquire('a'));
  await timeline.pass(heldMs);
  keeper.machine.pause(60_000);
  await timeline.pass(60_010);
  expect(lease.signal.reason).toMatchObject({ code: 'lease_lost', cause: 'expired' });
  expect(lease.signal.reason.message).toContain(advice);
});

test('a refused detach leaves the other keys of the lease renewing', async () => {
  const { timeline, finish, keeper, client } = await keeping();
  const lease = await finish(keeper.locks.acquireAll([{ key: 'b', shared: true }, 'c']));
  expect(() => lease.detach()).toThrow('keepMs: 0');
  await timeline.pass(120_000);
  expect([await finish(client().locks.tryAcquire('b')), lease.signal.aborted]).toEqual([null, false]);
});

test('a refused detach leaves the lock on the fallback held', async () => {
  const { world, finish, client } = scene('websocket');
  const fallback = world.sdk.memory();
  const { locks, machine } = client({ defaults, fallback });
  const lease = await finish(locks.acquire('a'));
  expect(() => lease.detach()).toThrow('keepMs: 0');
  expect(await finish(client({ backend: fallback }, machine).locks.tryAcquire('a'))).toBeNull();
});
