// Faults that are no outage. In each, `key` is held by another client on a healthy service.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, vi } from 'vitest';
import { createLocksOn } from '../../sdk/client/client.ts';
import { edge, memory } from '../../sdk/index.ts';
import { platform } from '../../sdk/platform/node.ts';
import { VERSION } from '../../src/protocol/version.ts';
import { crowd, eventually, failsWith, lineUp, NOBODY, untilCrowd } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { TRANSPORTS, test } from './service-test.ts';

/** Silence is noticed after a quarter of this, and it is long enough that a loaded machine is no outage. */
const timeoutMs = 6000;

describe.concurrent.each(TRANSPORTS)('over %s', (transport) => {
  test('a proxy that answers 503 for 700 ms is waited out, with few requests', async ({
    proxy,
    proxied,
    direct,
    events,
    key,
  }) => {
    await direct.acquire(key);
    proxy.set('html', { status: 503 });
    const call = failsWith(
      proxied({ transport }, { fallback: memory() }).acquire(key, { waitMs: 2500 }),
      'timeout',
    );
    await eventually(() => expect(proxy.requests).not.toEqual([]));
    await sleep(700);
    proxy.set('pass');
    expect(proxy.requests.length).toBeLessThanOrEqual(25);
    await call;
    expect(events).toEqual([]);
  });

  test('a try and an inspection outlast a refusal too', async ({ proxy, proxied, direct, key }) => {
    await direct.acquire(key);
    proxy.set('refuse');
    const locks = proxied({ transport }, { failsafe: 'grant' });
    const calls = Promise.all([locks.tryAcquire(key), crowd(locks, key)]);
    await eventually(() => expect(proxy.counts.connections).toBeGreaterThan(10));
    proxy.set('pass');
    expect(await calls).toEqual([null, { holding: 1, waiting: 0 }]);
  });

  test('when every open connection has died silently, a try finds a new one', async ({
    proxy,
    proxied,
    direct,
    events,
    key,
  }) => {
    await direct.acquire(key);
    const locks = proxied({ transport, timeoutMs }, { failsafe: 'grant' });
    // Requests in quick succession leave more connections open than were ever in flight.
    const thrice = async () => [await locks.inspect(key), await locks.inspect(key), await locks.inspect(key)];
    await Promise.all(Array.from({ length: 12 }, thrice));
    expect(await locks.tryAcquire(key)).toBeNull();
    proxy.freeze();
    expect(await locks.tryAcquire(key)).toBeNull();
    expect(events).toEqual([]);
  });
});

describe.concurrent.each(['auto', 'websocket'] as const)('over %s', (transport) => {
  test('where a handshake is never answered, a call waits over HTTP', async ({
    proxy,
    proxied,
    direct,
    events,
    key,
  }) => {
    const lease = await direct.acquire(key);
    proxy.set('no-upgrades');
    const locks = proxied({ transport, timeoutMs }, { failsafe: 'grant' });
    const [waiter] = await lineUp(direct, key, () => locks.acquire(key));
    await lease.release();
    expect([(await waiter).scope, events]).toEqual(['global', []]);
  });

  test('where sockets throw, callers still take turns', async ({ address, key }) => {
    const broken = (...given) => ({
      ...platform.openSocket(...given),
      send() {
        throw new TypeError('bufferUtil.mask is not a function');
      },
    });
    const options = { backend: edge({ ...address, transport }), failsafe: 'grant' } as const;
    await using locks = createLocksOn({ ...platform, openSocket: broken }, options);
    let inside = 0;
    async function work({ scope }) {
      const together = ++inside;
      await sleep(20);
      inside--;
      return [scope, together];
    }
    const turns = await Promise.all([1, 2, 3].map(() => locks.withLock(key, work)));
    expect(turns).toEqual([1, 2, 3].map(() => ['global', 1]));
  });

  test('a waiter whose socket dies silently keeps its place', async ({ proxy, proxied, direct, key }) => {
    const lease = await direct.acquire(key);
    const locks = proxied({ transport, timeoutMs: 4000 });
    const [first] = await lineUp(
      direct,
      key,
      () => locks.acquire(key),
      () => direct.acquire(key),
    );
    const sockets = () => proxy.requests.filter((line) => line.includes('/v1/socket')).length;
    proxy.freeze();
    await eventually(() => expect(sockets()).toBe(2));
    await lease.release();
    expect((await first).scope).toBe('global');
  });
});

describe.concurrent('what answered', () => {
  test.for([
    [429, 'error code: 1015', /HTTP 429 \(error 1015\).* rate limit before the service/],
    [429, '<h1>Error 1027</h1>', /free plan's daily limit/],
    [404, 'error code: 1042', /service binding/],
    [403, '<h1>Sorry, you have been blocked</h1>', /firewall/],
    [502, '<h1>Bad gateway</h1>', /proxy/],
    [404, '<h1>Not found</h1>', /Check the url/],
  ])(
    'a page of %i with %j is named for what it is',
    async ([status, body, wording], { proxy, proxied, key }) => {
      const locks = proxied({ timeoutMs: 3000 });
      proxy.set('html', { status, body });
      const { message } = await failsWith(locks.acquire(key), 'unavailable', wording);
      expect(message.includes('Check the url')).toBe(body.includes('Not found'));
      expect(message).not.toContain('<h1>');
    },
  );

  test.for([
    ['seconds', () => '2'],
    ['a date', () => new Date(Date.now() + 3000).toUTCString()],
  ])(
    'a Retry-After in %s keeps the whole client quiet for that long',
    async ([, retryAfter], { proxied, key }) => {
      const sentAtMs: number[] = [];
      const limited = async (url, init) =>
        sentAtMs.push(performance.now()) > 1
          ? fetch(url, init)
          : new Response('error code: 1015', { status: 429, headers: { 'retry-after': retryAfter() } });
      const locks = proxied({ fetch: limited });
      const first = locks.acquire(key);
      await eventually(() => expect(sentAtMs).not.toEqual([]));
      await sleep(100);
      const calls = [first, locks.acquire(`${key}-other`, { graceMs: 0 })];
      await Promise.race(calls);
      expect(performance.now() - sentAtMs[0]).toBeGreaterThanOrEqual(2000);
      expect((await Promise.all(calls)).map(({ scope }) => scope)).toEqual(['global', 'global']);
    },
  );

  test('requests name the package and its version', async ({ proxied, key }) => {
    const spy = vi.fn(fetch);
    await proxied({ fetch: spy }).withLock(key, () => {});
    const agents = spy.mock.calls.map(([, init]) => new Headers(init.headers).get('user-agent'));
    expect(new Set(agents)).toEqual(new Set([`herdlock/${VERSION}`]));
  });
});

test.concurrent('a release that an overloaded key refuses is sent again', async ({
  proxied,
  direct,
  key,
}) => {
  let refusals = 3;
  const overloaded = async (url, init) =>
    url.endsWith('/release') && refusals-- > 0
      ? Response.json({ status: 'queue_full', message: 'The key is overloaded.' }, { status: 429 })
      : fetch(url, init);
  const lease = await proxied({ transport: 'http', fetch: overloaded }).acquire(key, {
    ttlMs: 20 * PATIENT_MS,
  });
  expect(await lease.release()).toBe(true);
  expect(await crowd(direct, key)).toEqual(NOBODY);
});

test.concurrent('so is the release of a wait that was aborted', async ({ proxied, direct, key }) => {
  await direct.acquire(key);
  let refusals = 2;
  const overloaded = async (url, init) =>
    url.endsWith('/release') && refusals-- > 0
      ? Response.json({ status: 'queue_full', message: 'The key is overloaded.' }, { status: 429 })
      : fetch(url, { ...init, signal: undefined });
  const stop = new AbortController();
  const locks = proxied({ transport: 'http', fetch: overloaded });
  await lineUp(direct, key, () => locks.acquire(key, { signal: stop.signal }));
  stop.abort();
  await untilCrowd(direct, key, { waiting: 0 });
});
