import { describe, expect, test } from 'vitest';
import { scene, TRANSPORTS } from './scene.ts';

const keys = (count: number) => Array.from({ length: count }, (_, at) => `key:${at}`);
const lostOf = (leases) => leases.filter(({ signal }) => signal.aborted).length;

/** Follows the most connections that the machine has had at once. */
function peakOf(machine) {
  const peak = { connections: 0 };
  const add = machine.connections.add.bind(machine.connections);
  machine.connections.add = (end) => {
    peak.connections = Math.max(peak.connections, machine.connections.size + 1);
    return add(end);
  };
  return peak;
}

describe.each(TRANSPORTS)('over %s', (transport) => {
  test('a thousand leases ride out an outage, with one probe between them', async () => {
    const { timeline, service, client, finish, count } = scene(transport);
    const { locks, machine } = client();
    const peak = peakOf(machine);
    const leases = await finish(Promise.all(keys(1000).map((key) => locks.acquire(key))));
    await timeline.pass(4000);
    const traffic = () => count('network: requests') + count('network: sockets');

    service.stopFor(4000);
    await timeline.pass(1000);
    const before = traffic();
    await timeline.pass(2900);
    expect(traffic() - before).toBeLessThan(30);
    await timeline.pass(12_000);
    expect(lostOf(leases)).toBe(0);
    expect(peak.connections).toBeLessThanOrEqual(256);
  });

  test('waiters beyond the budget are all served, and a key that comes free does not wait for the others', async () => {
    const { timeline, client, finish, watch } = scene(transport);
    const holder = client().locks;
    const leases = await finish(Promise.all(keys(300).map((key) => holder.acquire(key))));
    const { locks, machine, events } = client({ failsafe: 'grant' });
    const peak = peakOf(machine);
    const waits = keys(300).map((key) => watch(locks.withLock(key, ({ scope }) => scope)));
    const impatient = watch(locks.acquire('key:298', { waitMs: 500 }));
    await timeline.pass(1100);
    expect(impatient.error).toMatchObject({ code: 'timeout' });

    await finish(leases[299].release());
    await timeline.pass(1600);
    expect(waits.map(({ value }) => value).filter(Boolean)).toEqual(['global']);
    await finish(Promise.all(leases.map((lease) => lease.release())));
    await timeline.pass(1600);
    expect([new Set(waits.map(({ value }) => value)), events]).toEqual([new Set(['global']), []]);
    expect(peak.connections).toBeLessThanOrEqual(256 + 128);
  });
});

test('a thousand leases outlast a round trip of over a second', async () => {
  const { world, timeline, client, finish } = scene('http');
  const { locks } = client();
  const leases = [];
  for (let round = 0; round < 10; round++) {
    leases.push(...(await finish(Promise.all(keys(100).map((key) => locks.acquire(`${round}:${key}`))))));
    await timeline.pass(400);
  }
  world.latencyMs = 1000;
  await timeline.pass(60_000);
  expect(lostOf(leases)).toBe(0);
});

test('a key that hangs does not cost the other leases in its batches', async () => {
  const { timeline, service, client, finish } = scene('http');
  const { locks } = client();
  const leases = await finish(Promise.all(keys(16).map((key) => locks.acquire(key))));
  const object = service.object.bind(service);
  service.object = (key) =>
    key === 'key:0' ? { instance: { call: () => new Promise(() => {}) } } : object(key);
  await timeline.pass(30_000);
  expect(leases.filter(({ signal }) => signal.aborted).map(({ key }) => key)).toEqual(['key:0']);
});

test('a lease with a grace has its socket beyond the budget, and pings on it', async () => {
  const { timeline, faults, client, finish, count } = scene();
  const { locks, machine } = client();
  await finish(Promise.all(keys(300).map((key) => locks.acquire(key, { graceMs: 0, ttlMs: 600_000 }))));
  expect(machine.sockets).toBe(300);
  faults.plan('late frame', /^ping$/, { times: Infinity, ms: 1 });
  await timeline.pass(2100);
  expect(count('fault: late frame')).toBe(300);
});

test('a lease with no grace survives that its half-open socket is replaced', async () => {
  const { timeline, client, finish, ledger } = scene();
  const { locks, machine } = client();
  const lease = await finish(locks.acquire('k', { graceMs: 0, ttlMs: 600_000 }));
  machine.connectionsDiedAtMs = timeline.nowMs;
  // The platform closes the old socket after 90 s.
  await timeline.pass(120_000);
  expect([lease.signal.aborted, ledger('k').holds(lease.fence), machine.sockets]).toEqual([false, true, 1]);
});

describe('a lease with autoRenew: false', () => {
  test('gets on a socket, and back on one, and so hears of a forced release', async () => {
    const { timeline, service, client, finish } = scene();
    const { locks, machine } = client();
    const lease = await finish(locks.acquire('k', { autoRenew: false, ttlMs: 60_000 }));
    await timeline.pass(2000);
    expect(machine.sockets).toBe(1);
    service.stopFor(3000);
    await timeline.pass(15_000);
    await finish(client().locks.forceRelease('k'));
    await timeline.pass(20);
    expect(lease.signal.reason).toMatchObject({ cause: 'forced' });
  });

  test('gains no time by that, and keeps its TTL for its own next renewal', async () => {
    const { timeline, client, finish } = scene();
    const { locks } = client();
    const lease = await finish(locks.acquire('k', { autoRenew: false, ttlMs: 60_000 }));
    const leftMs = async () => (await finish(locks.inspect('k'))).holders[0].expiresInMs;
    await timeline.pass(20_000);
    expect(await leftMs()).toBeCloseTo(40_000, -2);
    await finish(lease.renew());
    expect(await leftMs()).toBeCloseTo(60_000, -2);
  });
});
