import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterAll, afterEach, describe, expect, onTestFinished, test } from 'vitest';
import { createLocks, edge, failover, quorum } from '../../sdk/index.ts';
import { rankFor } from '../../sdk/layers/rendezvous.ts';
import { faultProxy } from '../support/fault-proxy.ts';
import { serve } from '../support/serve.ts';

const TOKEN = 'three-services';

async function deployment(name) {
  const first = await serve({ token: TOKEN });
  const proxy = await faultProxy(first);
  let running = first;
  return {
    name,
    proxy,
    direct: createLocks({ backend: edge({ url: first.url, token: TOKEN }) }),
    async killed() {
      await running.kill();
      running = undefined;
    },
    silent: () => proxy.set('silent'),
    async heal() {
      running ??= await serve(first);
      proxy.set('pass');
    },
    async stop() {
      await Promise.all([this.direct.close(), proxy.stop(), running?.stop()]);
      await first.stop();
    },
  };
}

const deployments = await Promise.all(['a', 'b', 'c'].map(deployment));
afterEach(() => Promise.all(deployments.map((each) => each.heal())));
afterAll(() => Promise.all(deployments.map((each) => each.stop())));

function client(group, options = {}) {
  const members = deployments.map(({ name, proxy }) =>
    edge({ name, url: proxy.url, token: TOKEN, timeoutMs: 1000 }),
  );
  const locks = createLocks({ backend: group(members), ...options });
  onTestFinished(() => locks.close());
  return locks;
}

describe('quorum', () => {
  const faults = ['killed', 'silent'].flatMap((fault) => deployments.map(({ name }) => [name, fault]));

  test.each(faults)(
    'keeps exclusion and keeps granting when member %s is %s under load',
    async (name, fault) => {
      const victim = deployments.find((each) => each.name === name);
      let inside = 0;
      let turns = 0;
      async function work(lease) {
        expect([++inside, lease.scope, lease.fence]).toEqual([1, 'global', null]);
        if (++turns === 6) await victim[fault]();
        await nextTurn();
        inside--;
      }
      const contend = async (locks) => {
        for (let turn = 0; turn < 6; turn++) await locks.withLock(`${name}:${fault}`, work);
      };
      await Promise.all([1, 2, 3, 4].map(() => contend(client(quorum))));
      expect(turns).toBe(24);
    },
  );

  test('callers that each reach a different majority still exclude each other', async () => {
    const [a, , c] = deployments;
    a.proxy.set('refuse');
    const lease = await client(quorum).acquire('majorities');
    a.proxy.set('pass');
    c.proxy.set('refuse');
    expect(await client(quorum).tryAcquire('majorities')).toBeNull();
    expect((await a.direct.inspect('majorities')).holders).toEqual([]);
    expect(await lease.release()).toBe(true);
  });

  test('with two down it denies, gives back its minority, and returns by itself', async () => {
    const [a, b, c] = deployments;
    const locks = client(quorum);
    await Promise.all([b.killed(), c.silent()]);
    await expect(locks.acquire('two-down')).rejects.toMatchObject({ code: 'unavailable' });
    await expect.poll(async () => (await a.direct.inspect('two-down')).holders).toEqual([]);
    await expect.poll(() => locks.health.state).toBe('down');
    await b.heal();
    await expect.poll(() => locks.health.state).toBe('up');
    expect(await locks.withLock('two-down', (lease) => lease.scope)).toBe('global');
  });

  test('a holder that loses its majority is told', async () => {
    const lease = await client(quorum).acquire('cut-off', { ttlMs: 2000 });
    for (const each of deployments.slice(1)) each.silent();
    await expect.poll(() => lease.signal.reason?.code).toBe('lease_lost');
  });

  test('a waiter is woken by the release, and asks nothing meanwhile', async () => {
    const lease = await client(quorum).acquire('no-polling', { ttlMs: 600_000 });
    const before = deployments.map(({ proxy }) => proxy.requests.length);
    const waiting = client(quorum).acquire('no-polling');
    await expect
      .poll(async () => (await deployments[0].direct.inspect('no-polling')).waiters[0]?.waitedMs)
      .toBeGreaterThan(1500);
    const asked = deployments.flatMap(({ proxy }, index) => proxy.requests.slice(before[index]));
    expect(asked.filter((line) => line.includes('acquire'))).toHaveLength(1);
    await lease.release();
    expect((await waiting).scope).toBe('global');
  });
});

describe('failover', () => {
  test('keeps granting with two down, and returns to the home member afterwards', async () => {
    const key = 'sharded';
    const [home, second, third] = rankFor(key, deployments);
    const [locks, other] = [client(failover), client(failover)];
    const take = () => locks.withLock(key, ({ scope, fence }) => ({ scope, fence }));
    expect(await take()).toEqual({ scope: 'global', fence: expect.any(Number) });

    await Promise.all([home.killed(), second.silent()]);
    const standIn = await locks.acquire(key);
    expect(standIn).toMatchObject({ scope: 'shard', fence: null });
    expect((await third.direct.inspect(key)).holders).toHaveLength(1);
    expect(await other.tryAcquire(key)).toBeNull();
    await expect(locks.acquire(key, { minScope: 'global' })).rejects.toMatchObject({ code: 'unavailable' });
    expect(locks.health.state).toBe('up');
    await standIn.release();

    await Promise.all([home.heal(), second.heal()]);
    await expect.poll(take).toEqual({ scope: 'global', fence: expect.any(Number) });
  });

  test('with all down, the failsafe applies', async () => {
    for (const { proxy } of deployments) proxy.set('html');
    expect((await client(failover, { failsafe: 'grant' }).acquire('all-down')).scope).toBe('none');
  });
});
