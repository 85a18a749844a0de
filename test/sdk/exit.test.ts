import { describe, expect } from 'vitest';
import { crowd, NOBODY, untilCrowd } from '../support/lock-checks.ts';
import { TRANSPORTS, test } from './service-test.ts';

// Every timer here is far longer than a test may take, so a process that one of them kept alive fails it.
const CLIENT = `const locks = createLocks({
  backend: input.address ? edge({ ...input.address, timeoutMs: 600_000 }) : memory(),
  defaults: { ttlMs: 600_000, waitMs: 600_000, maxHoldMs: 600_000 },
});`;

async function expectCleanExit(child) {
  expect([await child.exited, child.stderr()]).toEqual([0, '']);
}

describe.concurrent.each(TRANSPORTS)('over %s', (transport) => {
  test('Node exits with an open client and a held lease', async ({ address, launch, direct, key }) => {
    const script = `${CLIENT}
      await locks.withLock(input.key, () => {});
      await locks.acquire(input.key);`;
    await expectCleanExit(launch(script, { address: { ...address, transport }, key }));
    expect(await crowd(direct, key)).toEqual({ holding: 1, waiting: 0 });
  });

  test('Node stays for a pending call, and for a release that nobody awaits', async ({
    address,
    launch,
    direct,
    key,
  }) => {
    const lease = await direct.acquire(key);
    const script = `${CLIENT}
      locks.acquire(input.key).then((lease) => {
        say('granted');
        lease.release();
      });`;
    const child = launch(script, { address: { ...address, transport }, key });
    await untilCrowd(direct, key, { waiting: 1 });
    expect(await direct.tryAcquire(key, { waitMs: 300 })).toBeNull();
    await lease.release();
    await child.heard('granted');
    await expectCleanExit(child);
    expect(await crowd(direct, key)).toEqual(NOBODY);
  });
});

describe.concurrent('Node', () => {
  test('stays for a wait in memory, and then exits with the lease held', async ({ launch }) => {
    const script = `${CLIENT}
      await locks.acquire('a', { ttlMs: 200, autoRenew: false });
      locks.acquire('a').then(() => say('granted'));`;
    const child = launch(script, {});
    await child.heard('granted');
    await expectCleanExit(child);
  });

  for (const fault of ['refuse', 'silent'] as const) {
    test(`exits while the service is down (${fault})`, async ({ address, proxy, launch }) => {
      proxy.set(fault);
      const script = `
        const locks = createLocks({ backend: edge(input), fallback: memory() });
        say('scopes', [(await locks.acquire('a')).scope, (await locks.acquire('b', { graceMs: 0 })).scope]);`;
      const child = launch(script, { ...address, url: proxy.url, timeoutMs: 300 });
      expect(await child.heard('scopes')).toEqual(['process', 'process']);
      await expectCleanExit(child);
    });
  }
});

describe.concurrent('with no backend', () => {
  const script = `
    try {
      for (const key of ['a', 'b']) say('scope', await createLocks().withLock(key, (lease) => lease.scope));
    } catch (error) {
      say('refused', error.code + ': ' + error.message);
    }`;
  const unset = { HERDLOCK_URL: undefined, HERDLOCK_TOKEN: undefined, NODE_ENV: undefined };

  test('a client takes the service at HERDLOCK_URL', async ({ service, launch }) => {
    const child = launch(script, null, {
      HERDLOCK_URL: `${service.url}/`,
      HERDLOCK_TOKEN: `${service.token}\n`,
    });
    await expectCleanExit(child);
    expect(child.said('scope')).toEqual(['global', 'global']);
  });

  test('a URL with no token is refused', async ({ service, launch }) => {
    const child = launch(script, null, { ...unset, HERDLOCK_URL: service.url });
    expect(await child.heard('refused')).toMatch(/^invalid: .*HERDLOCK_TOKEN/);
  });

  test('a client in production is refused', async ({ launch }) => {
    const child = launch(script, null, { ...unset, NODE_ENV: 'production' });
    expect(await child.heard('refused')).toMatch(/^invalid: .*HERDLOCK_URL/);
  });
});
