import { join } from 'node:path';
import { describe, expect } from 'vitest';
import { memory } from '../../sdk/index.ts';
import { eventually, failsWith, lineUp, untilCrowd } from '../support/lock-checks.ts';
import { TRANSPORTS, test } from './service-test.ts';

const FAULTS = ['refuse', 'silent', 'html'] as const;
const timeoutMs = 1000;

const untilHealth = (locks, state) => eventually(() => expect(locks.health.state).toBe(state));

describe.concurrent.each(TRANSPORTS)('over %s', (transport) => {
  for (const fault of FAULTS) {
    test(`${fault}: calls fall back, send nothing once it is marked down, and return`, async ({
      proxy,
      proxied,
      events,
      key,
    }) => {
      const locks = proxied({ transport, timeoutMs }, { fallback: memory() });
      const scopeOf = (name: string) => locks.withLock(name, (lease) => lease.scope);
      proxy.set(fault);
      expect(await locks.acquire(key)).toMatchObject({ scope: 'process', fence: null });
      await untilHealth(locks, 'down');

      const prefix = 'while-down';
      const { connections } = proxy.counts;
      const requests = proxy.requests.length;
      const scopes = await Promise.all(Array.from({ length: 1000 }, (_, at) => scopeOf(`${prefix}${at}`)));
      expect(new Set(scopes)).toEqual(new Set(['process']));

      proxy.set('pass');
      await untilHealth(locks, 'up');
      // The few are the probes, and the clean-up after the first call.
      expect(proxy.counts.connections - connections).toBeLessThan(20);
      expect(proxy.requests.length - requests).toBeLessThan(20);
      expect(proxy.requests.join()).not.toContain(prefix);
      await eventually(async () => expect(await scopeOf(`${key}-later`)).toBe('global'));
      expect(events.filter(({ key }) => key === undefined).slice(0, 2)).toMatchObject([
        { type: 'down', error: { code: 'unavailable' } },
        { type: 'up' },
      ]);
    });

    test(`${fault}: with no fallback, the failsafe decides`, async ({ proxy, proxied, key }) => {
      const locks = proxied({ transport, timeoutMs });
      proxy.set(fault);
      const [granted] = await Promise.all([
        locks.acquire(key, { failsafe: 'grant' }),
        failsWith(locks.acquire(key), 'unavailable', proxy.url),
        failsWith(locks.tryAcquire(key), 'unavailable'),
        failsWith(locks.inspect(key), 'unavailable'),
        failsWith(locks.forceRelease(key), 'unavailable'),
      ]);
      expect(granted).toMatchObject({ scope: 'none', fence: null });
    });

    test(`${fault}: a call that is waiting in the queue falls back`, async ({
      proxy,
      proxied,
      direct,
      key,
    }) => {
      const locks = proxied({ transport, timeoutMs: 2000 }, { fallback: memory() });
      await direct.acquire(key);
      const [waiter] = await lineUp(direct, key, () => locks.acquire(key, { waitMs: 600_000 }));
      proxy.set(fault);
      expect((await waiter).scope).toBe('process');
    });
  }

  test('waitMs: Infinity waits the outage out', async ({ proxy, proxied, key }) => {
    const locks = proxied({ transport, timeoutMs });
    proxy.set('refuse');
    const call = locks.acquire(key, { waitMs: Infinity });
    await untilHealth(locks, 'down');
    proxy.set('pass');
    expect((await call).scope).toBe('global');
  });

  test('renewals and releases try the network while it is marked down', async ({
    proxy,
    proxied,
    direct,
    key,
  }) => {
    let hidesHealth = true;
    const fetchAllButHealth = (url, init) =>
      hidesHealth && url.endsWith('/healthz') ? Promise.reject(new Error('hidden')) : fetch(url, init);
    const locks = proxied({ transport, timeoutMs: 2000, fetch: fetchAllButHealth });
    const lease = await locks.acquire(key, { ttlMs: 600_000 });
    proxy.set('refuse');
    await failsWith(locks.acquire(`${key}-other`), 'unavailable');
    await untilHealth(locks, 'down');
    proxy.set('pass');

    await lease.renew();
    expect(await lease.release()).toBe(true);
    await untilCrowd(direct, key, { holding: 0 });
    expect(locks.health.state).toBe('down');
    hidesHealth = false;
    await untilHealth(locks, 'up');
  });

  test('a wrong token is an answer, and never leads further', async ({ proxied, events, key }) => {
    const locks = proxied({ transport, token: 'wrong-secret' }, { fallback: memory(), failsafe: 'grant' });
    for (const options of [{}, { waitMs: 0 }, { waitMs: Infinity }, { graceMs: 0 }]) {
      const error = await failsWith(locks.acquire(key, options), 'unauthorized', 'token');
      expect(error.message).not.toContain('wrong-secret');
    }
    await failsWith(locks.tryAcquire(key), 'unauthorized');
    await failsWith(locks.acquireAll([key, 'b', 'c']), 'unauthorized');
    await failsWith(locks.inspect(key), 'unauthorized');
    const stale = () => 'stale';
    await failsWith(locks.singleflight(key, stale, { stale }), 'unauthorized');
    expect(events).toEqual([]);
  });

  test('a bad option is refused during an outage too, with no traffic', async ({ proxy, proxied, key }) => {
    proxy.set('silent');
    await failsWith(proxied({ transport }, { failsafe: 'grant' }).acquire(key, { ttlMs: 1 }), 'invalid');
    expect(proxy.counts.connections).toBe(0);
  });

  test('a loop that retries on unavailable lets timers run', async ({ proxy, proxied, key }) => {
    const locks = proxied({ transport, timeoutMs });
    proxy.set('refuse');
    await failsWith(locks.acquire(key), 'unavailable');
    await untilHealth(locks, 'down');
    let timerRan = false;
    setTimeout(() => {
      timerRan = true;
    }, 5);
    for (let tries = 0; !timerRan && tries < 10_000; tries++) await locks.acquire(key).catch(() => {});
    expect(timerRan).toBe(true);
  });
});

const ONE_KEY_FAILS = {
  'answers 500': async () => Response.json({ status: 'internal', message: 'Broken.' }, { status: 500 }),
  "answers as somebody else's API": async () => Response.json({ ok: true }),
};

for (const [how, reply] of Object.entries(ONE_KEY_FAILS)) {
  test.concurrent(`a key that ${how} falls back alone`, async ({ proxy, proxied, events, key }) => {
    const failingOneKey = (url, init) => (init.body?.includes('broken') ? reply() : fetch(url, init));
    const locks = proxied(
      { transport: 'http', timeoutMs: 2000, fetch: failingOneKey },
      { fallback: memory() },
    );
    expect((await locks.acquire('broken')).scope).toBe('process');
    await eventually(() => expect(proxy.counts.bytesDown).toBeGreaterThan(0));
    expect((await locks.acquire(key)).scope).toBe('global');
    // On a slow machine, a late reply brings further checks, of the key and of the service's health.
    expect([...new Set(proxy.requests)].filter((line) => line !== 'POST /v1/renew')).toEqual([
      'GET /healthz',
      'POST /v1/acquire-for-me',
    ]);
    expect(proxy.requests.filter((line) => line.includes('acquire'))).toHaveLength(1);
    expect(events).toMatchObject([{ type: 'fallback', key: 'broken' }]);
  });
}

test.concurrent('a key that never answers, on a service that does, is no outage', async ({
  proxied,
  events,
  key,
}) => {
  const hangingOneKey = (url, init) =>
    init.body?.includes('hung') ? new Promise(() => {}) : fetch(url, init);
  const locks = proxied({ transport: 'http', timeoutMs: 2000, fetch: hangingOneKey }, { fallback: memory() });
  await failsWith(locks.tryAcquire('hung'), 'queue_full');
  expect([(await locks.acquire(key)).scope, events]).toEqual(['global', []]);
});

test('processes that share a fallback never overlap while the service comes and goes', async ({
  proxy,
  address,
  folder,
  launch,
  key,
}) => {
  const script = `
    const { mkdirSync, rmdirSync } = await import('node:fs');
    const { setTimeout } = await import('node:timers/promises');
    const { sqlite } = await importSdk('sqlite.ts');
    const locks = createLocks({ backend: edge(input.address), fallback: sqlite({ path: input.path }) });
    for (;;) {
      await locks.withLock(input.key, async ({ scope }) => {
        // This throws, and ends the process, if another is inside.
        mkdirSync(input.inside);
        await setTimeout(20);
        rmdirSync(input.inside);
        say('worked', scope);
      }, { ttlMs: 4000 }).catch((error) => { if (error.code !== 'lease_lost') throw error; });
    }`;
  const input = { key, path: join(folder, 'locks.db'), inside: join(folder, 'inside') };
  const cutOff = [1, 2].map(() =>
    launch(script, { ...input, address: { ...address, url: proxy.url, timeoutMs: 500 } }),
  );
  // This one never loses the service, so the two backends are in use at once.
  const connected = launch(script, { ...input, address });
  const everyone = [...cutOff, connected];

  const walk = async () => {
    for (const fault of ['pass', 'refuse', 'pass', 'silent', 'pass', 'html', 'pass'] as const) {
      proxy.set(fault);
      await eventually(() => {
        for (const child of cutOff)
          expect(child.said('worked').at(-1)).toBe(fault === 'pass' ? 'global' : 'host');
      });
    }
  };
  await Promise.race([walk(), ...everyone.map((child) => child.exited)]);
  expect(everyone.map((child) => child.stderr())).toEqual(['', '', '']);
  expect(new Set(connected.said('worked'))).toEqual(new Set(['global']));
  await Promise.all(everyone.map((child) => child.kill()));
});
