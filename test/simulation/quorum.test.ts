import { describe, expect, test } from 'vitest';
import { failover } from '../../sdk/layers/failover.ts';
import { quorum } from '../../sdk/layers/quorum.ts';
import { scene, TRANSPORTS } from './scene.ts';

describe.each(TRANSPORTS)('over %s', (transport) => {
  function threeMembers(group = quorum, seed = 1) {
    const set = scene(transport, seed);
    const services = [set.service, set.world.addService(), set.world.addService()];
    const connect = () =>
      set.client({ backend: group(services.map((each) => set.world.edge(each, { transport }))) });
    return {
      ...set,
      services,
      connect,
      holders: () => services.map((each) => each.object('k').ledger.holders),
    };
  }

  test('a quorum asks a member that it had marked down before it gives up', async () => {
    const { timeline, services, connect, finish } = threeMembers();
    const { locks, events } = connect();
    services[0].stopFor(60_000);
    await finish(locks.withLock('k', () => {}));
    await timeline.pass(60_000 - timeline.nowMs);
    services[1].stopFor(60_000);
    expect([(await finish(locks.acquire('k'))).scope, events]).toEqual(['global', []]);
  });

  test('so does a failover', async () => {
    const { timeline, services, connect, finish } = threeMembers(failover);
    const { locks } = connect();
    for (const service of services.slice(1)) service.stopFor(60_000);
    for (let key = 0; key < 12; key++) await finish(locks.withLock(`${key}`, () => {}));
    await timeline.pass(60_000 - timeline.nowMs);
    services[0].stopFor(60_000);
    expect(await finish(locks.withLock('k', () => 'worked'))).toBe('worked');
  });

  test.each([0, 1, 3])('a lease outlives a rolling restart, with %i others waiting', async (others) => {
    for (let seed = 1; seed <= 8; seed++) {
      const { timeline, services, connect, finish, watch, holders } = threeMembers(quorum, seed);
      const lease = await finish(connect().locks.acquire('k'));
      const waits = Array.from({ length: others }, () =>
        watch(connect().locks.acquire('k', { waitMs: Infinity })),
      );
      await timeline.pass(600 * seed);
      for (const service of [...services, ...services]) {
        service.stopFor(7000);
        // A waiter may take a returned member first, and must be given the time to yield it.
        await timeline.pass(others === 0 ? 8000 : 27_000);
      }
      await timeline.pass(10_000);
      expect([seed, lease.signal.aborted, holders(), waits.filter(({ atMs }) => atMs)]).toEqual([
        seed,
        false,
        [1, 1, 1],
        [],
      ]);
    }
  });

  test('so does one with a minimum hold, which the members that it regains keep too', async () => {
    const { timeline, services, connect, finish, holders } = threeMembers();
    const lease = await finish(connect().locks.acquire('k', { minHoldMs: 300_000 }));
    for (const service of services) {
      service.stopFor(12_000);
      await timeline.pass(32_000);
    }
    expect(await finish(lease.release())).toBe(true);
    await timeline.pass(290_000 - timeline.nowMs);
    expect(holders()).toEqual([1, 1, 1]);
    await timeline.pass(20_000);
    expect(holders()).toEqual([0, 0, 0]);
  });

  test('a waiter that took the returned member yields it to the holder', async () => {
    const { timeline, services, connect, finish, watch } = threeMembers();
    services[0].stopFor(60_000);
    const lease = await finish(connect().locks.acquire('k'));
    await timeline.pass(60_000 - timeline.nowMs);
    const wait = watch(connect().locks.acquire('k', { waitMs: Infinity }));
    await timeline.pass(20_000);
    services[1].stopFor(60_000);
    await timeline.pass(30_000);
    expect([lease.signal.aborted, wait]).toEqual([false, {}]);
    await finish(lease.release());
    await timeline.pass(5000);
    expect(wait.value.scope).toBe('global');
  });

  test('a release ends the search for a member, and leaves nothing there', async () => {
    const { world, timeline, services, connect, finish, holders } = threeMembers();
    services[2].stopFor(20_000);
    const lease = await finish(connect().locks.acquire('k'));
    await finish(lease.release());
    await timeline.pass(30_000);
    expect(holders()).toEqual([0, 0, 0]);
    await world.checkNothingIsLeft();
  });

  test('a lease that was released by force, unheard, does not come back', async () => {
    const { timeline, services, connect, finish, holders } = threeMembers();
    const { locks, machine } = connect();
    services[0].stopFor(20_000);
    const lease = await finish(locks.acquire('k', { ttlMs: 600_000 }));
    await timeline.pass(3000);
    machine.connectionsDiedAtMs = timeline.nowMs;
    await finish(connect().locks.forceRelease('k'));
    await timeline.pass(40_000);
    expect([lease.signal.aborted, holders()]).toEqual([true, [0, 0, 0]]);
  });
});
