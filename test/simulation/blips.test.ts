import { describe, expect, test } from 'vitest';
import { scene, TRANSPORTS } from './scene.ts';

describe.each(TRANSPORTS)('over %s', (transport) => {
  test('a renewal by hand outlasts a blip', async () => {
    const { timeline, client, finish } = scene(transport);
    const { locks, machine } = client();
    const lease = await finish(locks.acquire('k', { autoRenew: false }));
    machine.refusedUntilMs = timeline.nowMs + 700;
    await expect(finish(lease.renew())).resolves.toBeUndefined();
  });

  test('a release during a blip arrives, though the client is closed straight after', async () => {
    const { timeline, service, client, finish, ledger } = scene(transport);
    const { locks } = client();
    const lease = await finish(locks.acquire('k', { ttlMs: 600_000 }));
    service.stopFor(700);
    await finish(lease.release().then(() => locks.close()));
    expect([ledger('k').holders, timeline.nowMs < 2000]).toEqual([0, true]);
  });

  describe.each([false, true])(
    'with dead connections, where the service was slow before is %s',
    (wasSlow) => {
      /** Gives the client connections that `fetch` keeps alive. A late reply makes it slower to suspect them. */
      async function withKeptAlive(seed: number) {
        const set = scene(transport, seed);
        const { timeline, faults, client, finish } = set;
        const held = await finish(client().locks.acquire('k', { ttlMs: 600_000 }));
        const { locks, machine } = client({ failsafe: 'grant' });
        const inspectSome = () => finish(Promise.all(['a', 'b', 'c', 'd'].map((key) => locks.inspect(key))));
        await inspectSome();
        if (wasSlow) {
          faults.plan('late reply', /slow/, { times: 2, ms: 1300 });
          await finish(locks.inspect('slow'));
          await timeline.pass(2000);
          await inspectSome();
        }
        return { ...set, held, locks, machine };
      }

      test.each([0, 60_000])('a blip is no outage whenever it comes, with waitMs %d', async (waitMs) => {
        const fellBack = [];
        for (let afterMs = 1; afterMs < 4000; afterMs += 100) {
          const { timeline, finish, watch, held, locks, machine } = await withKeptAlive(afterMs);
          const waiting = waitMs > 0 && watch(locks.acquire('k', { waitMs }));
          await timeline.pass(50);
          machine.connectionsDiedAtMs = timeline.nowMs;
          const call = waiting || watch(locks.tryAcquire('k'));
          await timeline.pass(afterMs);
          machine.silentUntilMs = timeline.nowMs + 1400;
          await timeline.pass(25_000);
          await finish(held.release());
          await timeline.pass(1000);
          if (call.value !== null && call.value?.scope !== 'global') fellBack.push(afterMs);
        }
        expect(fellBack).toEqual([]);
      });
    },
  );

  test('clients that share dead connections each outlast a blip', async () => {
    const fellBack = [];
    for (let afterMs = 1; afterMs < 2000; afterMs += 100) {
      const { world, service, timeline, finish } = scene(transport, afterMs);
      const machine = world.addMachine();
      const platform = world.platform(machine);
      const clients = [1, 2].map(() =>
        world.sdk.createLocksOn(platform, { backend: world.edge(service, { transport }), failsafe: 'grant' }),
      );
      await finish(Promise.all(clients.flatMap((locks) => [...'abcdef'].map((key) => locks.inspect(key)))));
      machine.connectionsDiedAtMs = timeline.nowMs;
      timeline.after(afterMs, () => {
        machine.silentUntilMs = timeline.nowMs + 1400;
      });
      const leases = await finish(Promise.all(clients.map((locks, at) => locks.tryAcquire(`key ${at}`))));
      if (leases.some((lease) => lease.scope !== 'global')) fellBack.push(afterMs);
    }
    expect(fellBack).toEqual([]);
  });
});

test('the calls to a slow service are sent once, and share one probe', async () => {
  const { timeline, faults, client, finish, count } = scene('http');
  const { locks } = client();
  async function requestsInBurst() {
    const before = count('network: requests');
    await finish(Promise.all([...'abcdefghij'].map((key) => locks.inspect(key))));
    await timeline.pass(1500);
    return count('network: requests') - before;
  }
  await requestsInBurst();
  faults.plan('late reply', /./, { times: Infinity, ms: 700 });
  await requestsInBurst();
  for (let burst = 0; burst < 5; burst++) expect(await requestsInBurst()).toBe(11);
});

test('the loss of a socket does not add to a blip that begins later', async () => {
  const { timeline, service, client, finish, watch } = scene('websocket');
  const { locks, machine } = client();
  const lease = await finish(client().locks.acquire('k', { ttlMs: 600_000 }));
  const call = watch(locks.acquire('k'));
  await timeline.pass(100);
  machine.socketFault = { kind: 'hang', untilMs: timeline.nowMs + 100 };
  service.stopFor(0);
  await timeline.pass(400);
  machine.refusedUntilMs = timeline.nowMs + 1900;
  await timeline.pass(4000);
  await finish(lease.release());
  await timeline.pass(1000);
  expect(call).toMatchObject({ value: { scope: 'global' } });
});

describe.each([true, false])('after one reply with a long Retry-After, where sharesIo is %s', (sharesIo) => {
  function limited(options = {}) {
    const set = scene('http');
    const { world, service } = set;
    const platform = world.platform(world.addMachine(), sharesIo);
    const limit = { replies: 0, requests: 0 };
    const fetch = async (url, init) => {
      limit.requests++;
      if (limit.replies-- <= 0) return platform.fetch(url, init);
      return { status: 503, headers: new Headers({ 'retry-after': '12' }), text: async () => '' };
    };
    const backend = world.edge(service, { transport: 'http' });
    return {
      ...set,
      limit,
      locks: world.sdk.createLocksOn({ ...platform, fetch, pool: undefined }, { backend, ...options }),
    };
  }

  test('a call that has the time waits the pause out, and sends nothing meanwhile', async () => {
    const { timeline, locks, limit, watch } = limited({ failsafe: 'grant' });
    limit.replies = 1;
    const call = watch(locks.acquire('k'));
    await timeline.pass(11_900);
    expect([call, limit.requests]).toEqual([{}, 1]);
    await timeline.pass(2000);
    expect(call.value.scope).toBe('global');
  });

  test('a call that has not gives up alone, and only a second such reply marks the service down', async () => {
    const { timeline, locks, limit, finish } = limited();
    limit.replies = Infinity;
    await expect(finish(locks.tryAcquire('k'))).rejects.toMatchObject({ code: 'unavailable' });
    await timeline.pass(11_000);
    expect([locks.health.state, limit.requests]).toEqual(['up', 1]);
    await expect(finish(locks.tryAcquire('k'))).rejects.toMatchObject({ code: 'unavailable' });
    await timeline.pass(100);
    expect([locks.health.state, limit.requests]).toEqual(['down', 2]);
  });

  test('leases are still renewed and released', async () => {
    const { timeline, locks, limit, finish, watch, ledger } = limited();
    const leases = await finish(Promise.all([locks.acquire('a'), locks.acquire('b', { autoRenew: false })]));
    limit.replies = 1;
    watch(locks.inspect('c'));
    await timeline.pass(5000);
    await finish(leases[1].renew());
    await timeline.pass(6000);
    expect(await finish(Promise.all(leases.map((lease) => lease.release())))).toEqual([true, true]);
    expect([ledger('a').holders, ledger('b').holders]).toEqual([0, 0]);
  });
});

test('a token that changes during a handshake costs the waiters nothing', async () => {
  const { world, timeline, service, client, finish, watch, ledger } = scene('websocket');
  await finish(client().locks.acquire('k', { ttlMs: 600_000 }));
  // The simulated sockets do not look at a token, so any that expires will do.
  const { locks, events, machine } = client({
    failsafe: 'grant',
    backend: world.edge(service, {
      transport: 'websocket',
      token: () => `a.${btoa(JSON.stringify({ exp: machine.clock.wallMs() / 1000 + 4 }))}.c`,
    }),
  });
  world.latencyMs = 100;
  for (let call = 0; call < 60; call++) {
    watch(locks.acquire('k', { waitMs: 60_000 }));
    await timeline.pass(70);
  }
  await timeline.pass(5000);
  expect([events, ledger('k').waiting]).toEqual([[], 60]);
});
