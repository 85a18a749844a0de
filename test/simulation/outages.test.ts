import { describe, expect, test } from 'vitest';
import { memory } from '../../sdk/backends/memory/memory.ts';
import { quorum } from '../../sdk/layers/quorum.ts';
import { scene, TRANSPORTS } from './scene.ts';

describe.each(['auto', 'websocket'])('a pooled socket, over %s', (transport) => {
  async function withIdleSocket() {
    const set = scene(transport);
    const client = set.client({ fallback: memory() });
    for (let use = 0; use < 2; use++) await set.finish(client.locks.withLock('k', () => {}));
    expect(client.machine.sockets).toBe(1);
    return { ...set, ...client };
  }

  test('is checked before reuse, so one that is half open costs a quarter of a timeout and no outage', async () => {
    const { timeline, faults, locks, events, finish, count } = await withIdleSocket();
    await timeline.pass(10_000);
    faults.plan('half-open socket', /^/);
    const startedAtMs = timeline.nowMs;
    const lease = await finish(locks.acquire('k', { graceMs: 0 }));
    expect([lease.scope, events, count('fault: half-open socket')]).toEqual(['global', [], 1]);
    expect(timeline.nowMs - startedAtMs).toBeLessThan(600);
  });

  test('is used again while it is fresh, and closed once it is idle', async () => {
    const { timeline, locks, machine, finish, count } = await withIdleSocket();
    await finish(locks.withLock('k', () => {}));
    expect(count('network: sockets')).toBe(1);
    await timeline.pass(31_000);
    expect(machine.sockets).toBe(0);
  });
});

describe.each(TRANSPORTS)('over %s', (transport) => {
  test('holding a on the fallback and wanting b is no deadlock with one who asks the service for both', async () => {
    const { timeline, service, client, finish, watch } = scene(transport);
    const fallback = memory();
    const first = client({ fallback });
    const second = client({ fallback }, first.machine);
    service.stopFor(3000);
    const a = await finish(first.locks.acquire('a'));
    expect(a.scope).toBe('process');
    await timeline.pass(10_000);

    const both = watch(second.locks.acquireAll(['a', 'b'], { waitMs: Infinity }));
    await timeline.pass(1000);
    const b = await finish(first.locks.acquire('b', { waitMs: 1000 }));
    expect([b.scope, both]).toEqual(['global', {}]);
    await finish(Promise.all([a.release(), b.release()]));
    await timeline.pass(200);
    expect(both.value.scope).toBe('global');
  });

  test('a waiter whose network goes silent falls back within two timeouts', async () => {
    const { timeline, client, finish, watch } = scene(transport);
    await finish(client().locks.acquire('k'));
    const { locks, machine } = client({ fallback: memory() });
    const wait = watch(locks.acquire('k'));
    await timeline.pass(7000);
    machine.silentUntilMs = 1e9;
    await timeline.pass(4100);
    expect(wait.value.scope).toBe('process');
  });

  test('a wait without end outlasts an outage of minutes', async () => {
    const { timeline, service, client, finish } = scene(transport);
    service.stopFor(180_000);
    const { locks, events } = client();
    const lease = await finish(locks.acquire('k', { waitMs: Infinity }));
    expect([lease.scope, events]).toEqual(['global', ['failsafe', 'down', 'up']]);
    expect(timeline.nowMs).toBeLessThan(187_000);
  });
});

test('an overloaded key is an answer, and other keys stay on the service', async () => {
  const { faults, client, finish } = scene();
  const { locks, events } = client({ fallback: memory() });
  faults.plan('overloaded key', /hot/, { times: Infinity });
  await expect(finish(locks.acquire('hot'))).rejects.toMatchObject({ code: 'queue_full' });
  expect([(await finish(locks.acquire('cold'))).scope, events]).toEqual(['global', []]);
});

test.each(['acquireAll', 'resume'])(
  'an abort ends %s within 250 ms, whenever the network went silent',
  async (call) => {
    let aborts = 0;
    for (let silentAfterMs = 0; silentAfterMs < 30; silentAfterMs++) {
      const { world, timeline, service, client, finish, watch } = scene('http', silentAfterMs);
      const members = [service, world.addService(), world.addService()].map((each) => world.edge(each));
      const { locks, machine } = client({ backend: call === 'resume' ? members[0] : quorum(members) });
      const ticket = call === 'resume' && (await finish(locks.acquire('a'))).detach();
      const controller = new AbortController();
      const { signal } = controller;
      const asked = watch(
        ticket ? locks.resume(ticket, { signal }) : locks.acquireAll(['a', 'b'], { signal }),
      );
      await timeline.pass(silentAfterMs);
      machine.silentUntilMs = 1e9;
      await timeline.pass(100);
      controller.abort();
      await timeline.pass(255);
      expect(asked.atMs).toBeDefined();
      if (asked.error === signal.reason) aborts++;
    }
    expect(aborts).toBeGreaterThan(3);
  },
);
