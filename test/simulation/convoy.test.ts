import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, test } from 'vitest';
import { scene, TRANSPORTS } from './scene.ts';
import { TOKEN } from './world/service.ts';

const WORK_MS = 600;
const keysOf = (tenant, global = 'global', limit = 3) => [
  { key: global, limit: 20 },
  { key: `tenant:${tenant}`, limit },
];

/** Thirty calls of one tenant, and a call of another every 130 ms. Returns the other's longest wait. */
async function crowd(s, run) {
  const { timeline } = s;
  const calls = Array.from({ length: 30 }, () => run('a', () => {}));
  let longestMs = 0;
  for (let at = 0; at < 40; at++) {
    const sinceMs = timeline.nowMs;
    calls.push(
      run(`b${at}`, () => {
        longestMs = Math.max(longestMs, timeline.nowMs - sinceMs);
      }),
    );
    await timeline.pass(130);
  }
  await s.finish(Promise.all(calls));
  // Ten rounds of work, and little else.
  expect(timeline.nowMs).toBeLessThan(11 * WORK_MS + 300);
  await s.world.checkNothingIsLeft();
  return longestMs;
}

describe.each(['global', 'zglobal'])('a crowd of one tenant does not hold up another at %s', (global) => {
  test.each(TRANSPORTS.flatMap((transport) => [3, 10].map((limit) => [transport, limit])))(
    'over %s, with a limit of %i',
    async (transport, limit) => {
      const s = scene(transport);
      const { locks, machine } = s.client();
      const run = (tenant, started) =>
        locks.withLock(keysOf(tenant, global, limit), () => {
          started();
          return machine.sleep(WORK_MS);
        });
      expect(await crowd(s, run)).toBeLessThan(300);
    },
  );

  test('through the router', async () => {
    const s = scene();
    const machine = s.world.addMachine();
    const { fetch } = s.world.platform(machine, false);
    const post = async (route, body) => {
      const init = {
        method: 'POST',
        headers: { authorization: `Bearer ${TOKEN}` },
        body: JSON.stringify(body),
      };
      return JSON.parse(await (await fetch(`${s.service.url}/v1/${route}`, init)).text());
    };
    const run = async (tenant, started) => {
      const keys = keysOf(tenant, global);
      const held = await post('acquire-all', { keys });
      expect(held.leases.map(({ key }) => key)).toEqual(keys.map(({ key }) => key).sort());
      started();
      await machine.sleep(WORK_MS);
      await post('release', held);
    };
    expect(await crowd(s, run)).toBeLessThan(300);
  });
});

test('while the wide key is full, only as many of a tenant queue for it as could run', async () => {
  const s = scene();
  const { locks, machine } = s.client();
  const all = await s.finish(locks.acquire('global', { limit: 20, weight: 20 }));
  const calls = Array.from({ length: 30 }, () => locks.withLock(keysOf('a'), () => machine.sleep(WORK_MS)));
  await s.timeline.pass(10_000);
  expect(s.ledger('global').waiting).toBe(3);
  await s.finish(Promise.all([all.release(), ...calls]));
  await s.world.checkNothingIsLeft();
});

test('a lease that came through a gate has only its own keys, and so has its ticket', async () => {
  const s = scene();
  const { locks } = s.client({ prefix: 'app:' });
  const first = await s.finish(locks.acquire('tenant:a'));
  const waiting = locks.acquireAll(keysOf('a', 'global', 1), { minHoldMs: 5000 });
  await s.timeline.pass(500);
  expect([s.ledger('app:tenant:a#turn:1').holders, s.ledger('app:global').holders]).toEqual([1, 0]);
  await s.finish(first.release());
  const lease = await s.finish(waiting);
  expect(s.ledger('app:tenant:a#turn:1').holders).toBe(0);
  const resumed = await s.finish(locks.resume(lease.detach()));
  expect([lease.keys, resumed.keys]).toEqual(Array(2).fill(['global', 'tenant:a']));
});

test('errors name the key and not its gate, and maxQueue counts the waiters at both', async () => {
  const s = scene();
  const { locks } = s.client();
  await s.finish(locks.acquire('tenant:a', { limit: 3, weight: 3 }));
  const calls = [];
  for (let at = 0; at < 8; at++) {
    calls.push(
      locks.acquireAll(keysOf('a'), { maxQueue: 5, waitMs: 3000 - 250 * at }).catch((error) => error),
    );
    await s.timeline.pass(100);
  }
  const errors = await s.finish(Promise.all(calls));
  expect(errors.map(({ code }) => code)).toEqual([
    ...Array(5).fill('timeout'),
    ...Array(3).fill('queue_full'),
  ]);
  for (const { message } of errors) expect(message).toMatch(/^Lock "tenant:a": [^#]*$/);
});

test('an outage at a gate is told under the names of the keys', async () => {
  const s = scene();
  const keys = new Set();
  const { locks } = s.client({ failsafe: 'grant', onEvent: ({ key }) => key && keys.add(key) });
  await s.finish(locks.acquire('tenant:a', { ttlMs: 60_000 }));
  const calls = [1, 2].map(() => locks.acquireAll(keysOf('a', 'global', 1)));
  await s.timeline.pass(500);
  s.service.stopFor(20_000);
  await s.finish(Promise.all(calls));
  expect([...keys].sort()).toEqual(['global', 'tenant:a']);
});

test('a key too long to have a gate is waited for without one', async () => {
  const s = scene();
  const { locks, machine } = s.client();
  const keys = keysOf('a'.repeat(1017), 'global', 1);
  await s.finish(Promise.all([1, 2, 3].map(() => locks.withLock(keys, () => machine.sleep(WORK_MS)))));
  expect(s.service.objects.size).toBe(2);
});

test('an abort at a gate leaves nothing behind', async () => {
  const s = scene();
  const { locks } = s.client();
  const first = await s.finish(locks.acquire('tenant:a'));
  const controller = new AbortController();
  const { signal } = controller;
  const calls = [1, 2, 3].map(() => locks.acquireAll(keysOf('a', 'global', 1), { signal }).catch(String));
  await s.timeline.pass(500);
  controller.abort('stop');
  expect(await s.finish(Promise.all(calls))).toEqual(['stop', 'stop', 'stop']);
  expect(s.ledger('tenant:a#turn:1')).toMatchObject({ holders: 0, waiting: 0 });
  await s.finish(first.release());
  await s.world.checkNothingIsLeft();
});

test('calls nested in name order pass a gate whose holder waits for the outer key', async () => {
  const s = scene();
  const { locks } = s.client();
  const inner = keysOf('a', 'global', 1);
  const account = { key: 'account', limit: 20, weight: 1 };
  const outer = await s.finish(locks.acquire('account', { limit: 20, weight: 20 }));
  const other = locks.withLock([account, ...inner], () => {}, { waitMs: Infinity });
  await s.timeline.pass(200);
  const blocker = await s.finish(locks.acquire('tenant:a'));
  const nested = locks.withLock(inner, () => {}, { waitMs: Infinity });
  await s.timeline.pass(200);
  expect(s.ledger('tenant:a#turn:1')).toMatchObject({ holders: 1, waiting: 1 });
  await s.finish(blocker.release());
  await s.finish(nested, 5000);
  await s.finish(Promise.all([outer.release(), other]));
});

test('a reentrant call does not queue at the gate of a key that it holds', async () => {
  const s = scene();
  const machine = s.world.addMachine();
  const platform = { ...s.world.platform(machine), asyncStorage: () => AsyncLocalStorage };
  const locks = s.world.sdk.createLocksOn(platform, { backend: s.world.edge(s.service), reentrant: true });
  const all = await s.finish(s.client().locks.acquire('global', { limit: 20, weight: 20 }));
  const call = locks.withLock('tenant:a', () => locks.withLock(keysOf('a', 'global', 1), () => {}));
  await s.timeline.pass(500);
  await s.finish(Promise.all([all.release(), call]));
  expect([...s.service.objects.keys()].sort()).toEqual(['global', 'tenant:a']);
});

test('a paused tenant holds no global place, and each of its callers is told why', async () => {
  const s = scene();
  const { locks } = s.client();
  await s.finish(locks.setLimit('tenant:a', 0, { reason: 'unpaid bill' }));
  const calls = Array.from({ length: 30 }, () =>
    locks.acquireAll(keysOf('a'), { waitMs: 5000 }).catch(String),
  );
  await s.timeline.pass(2000);
  expect(s.ledger('global').holders).toBe(0);
  for (const error of await s.finish(Promise.all(calls))) expect(error).toMatch(/"tenant:a".*unpaid bill/);
});

test('a head start counts at a gate', async () => {
  const s = scene();
  const { locks } = s.client();
  const first = await s.finish(locks.acquire('tenant:a'));
  const order = [];
  const calls = [];
  for (const headStartMs of [1, 2, 3, 5000]) {
    calls.push(locks.withLock(keysOf('a', 'global', 1), () => order.push(headStartMs), { headStartMs }));
    await s.timeline.pass(100);
  }
  await s.finish(Promise.all([first.release(), ...calls]));
  // The first was through the gate already.
  expect(order).toEqual([1, 5000, 2, 3]);
});
