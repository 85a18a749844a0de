import { describe, expect } from 'vitest';
import { memory } from '../../sdk/index.ts';
import {
  abortOf,
  crowd,
  eventually,
  failsWith,
  inBackground,
  lineUp,
  NOBODY,
  untilCrowd,
} from '../support/lock-checks.ts';
import { TRANSPORTS, test } from './service-test.ts';

const HOUR_MS = 3_600_000;

describe.concurrent.each(TRANSPORTS)('over %s', (transport) => {
  test('a wait longer than timeoutMs is no outage', async ({ proxied, direct, events, key }) => {
    const locks = proxied({ transport, timeoutMs: 2000 }, { fallback: memory(), failsafe: 'grant' });
    const lease = await direct.acquire(key);
    const [waiter] = await lineUp(direct, key, () => locks.acquire(key));
    expect(await direct.tryAcquire(key, { waitMs: 5000 })).toBeNull();
    await lease.release();
    expect((await waiter).scope).toBe('global');
    expect(events).toEqual([]);
  });

  for (const fault of ['silent', 'no-replies', 'refuse'] as const) {
    test(`${fault}: the holder's signal aborts before the next grant`, async ({
      proxy,
      proxied,
      direct,
      events,
      key,
    }) => {
      const { signal } = await proxied({ transport, timeoutMs: 2000 }).acquire(key, { ttlMs: 2000 });
      proxy.set(fault);
      await direct.acquire(key);
      expect(signal.reason).toMatchObject({ code: 'lease_lost' });
      expect(events).toMatchObject([{ type: 'lost', key }]);
    });
  }

  test('a renewal that fails is tried again, and the lease goes on', async ({
    proxy,
    proxied,
    direct,
    key,
  }) => {
    const lease = await proxied({ transport }).acquire(key, { ttlMs: 14_000 });
    const { connections } = proxy.counts;
    proxy.set('refuse');
    await eventually(() => expect(proxy.counts.connections).toBeGreaterThan(connections + 3));
    await failsWith(lease.renew(), 'unavailable');
    proxy.set('pass');
    const [{ heldMs }] = (await direct.inspect(key)).holders;
    expect(await direct.tryAcquire(key, { waitMs: Math.max(0, 14_500 - heldMs) })).toBeNull();
    expect(await lease.release()).toBe(true);
  });

  test('an acquire whose reply is lost gets one grant', async ({ proxy, proxied, direct, key }) => {
    const locks = proxied({ transport });
    // Opens the socket, where one is used.
    await locks.withLock(key, () => {});
    await locks.withLock(key, () => {});
    proxy.set('no-replies');
    const call = locks.acquire(key, { ttlMs: HOUR_MS });
    await untilCrowd(direct, key, { holding: 1 });
    const [{ fence }] = (await direct.inspect(key)).holders;
    proxy.cut();
    proxy.set('pass');
    expect((await call).fence).toBe(fence);
    expect(await crowd(direct, key)).toEqual({ holding: 1, waiting: 0 });
  });

  test('a release whose reply is lost still gives true', async ({ proxy, proxied, direct, key }) => {
    const lease = await proxied({ transport }).acquire(key, { ttlMs: HOUR_MS });
    proxy.set('no-replies');
    const released = lease.release();
    await untilCrowd(direct, key, NOBODY);
    proxy.cut();
    proxy.set('pass');
    expect(await released).toBe(true);
  });

  test('a waiter whose connection drops reconnects, and is served', async ({
    proxy,
    proxied,
    direct,
    events,
    key,
  }) => {
    const locks = proxied({ transport }, { failsafe: 'grant' });
    const lease = await direct.acquire(key);
    const [waiter] = await lineUp(direct, key, () => locks.acquire(key));
    const { connections } = proxy.counts;
    proxy.set('refuse');
    await eventually(() => expect(proxy.counts.connections).toBeGreaterThan(connections + 3));
    proxy.set('pass');
    await lease.release();
    expect((await waiter).scope).toBe('global');
    expect(events).toEqual([]);
  });

  test('a release ends on a silent network, and arrives when it heals', async ({
    proxy,
    proxied,
    direct,
    key,
  }) => {
    const lease = await proxied({ transport, timeoutMs: 2000 }).acquire(key, { ttlMs: HOUR_MS });
    proxy.set('silent');
    expect(await lease.release()).toBe(true);
    proxy.cut();
    proxy.set('pass');
    await direct.acquire(key);
  });

  test('a call that gave up on a silent network leaves no holder when it heals', async ({
    proxy,
    proxied,
    direct,
    key,
  }) => {
    const locks = proxied({ transport, timeoutMs: 2000 });
    await locks.withLock(key, () => {});
    proxy.set('no-replies');
    await failsWith(locks.acquire(key, { ttlMs: HOUR_MS, minHoldMs: HOUR_MS }), 'unavailable');
    proxy.set('pass');
    await direct.acquire(key);
  });

  test('an abort does not wait for a silent network', async ({ proxy, proxied, direct, key }) => {
    const locks = proxied({ transport, timeoutMs: HOUR_MS });
    const stop = new AbortController();
    await direct.acquire(key);
    const [waiter] = await lineUp(direct, key, () => locks.acquire(key, { signal: stop.signal }));
    proxy.set('silent');
    stop.abort('enough');
    await expect(waiter).rejects.toBe('enough');
    proxy.set('pass');
    await untilCrowd(direct, key, { waiting: 0 });
  });

  test('neither does an abort of resume, and the ticket stays good', async ({
    proxy,
    proxied,
    direct,
    key,
  }) => {
    const ticket = (await direct.acquire(key)).detach();
    proxy.set('silent');
    const controller = new AbortController();
    const resuming = proxied({ transport, timeoutMs: HOUR_MS }).resume(ticket, { signal: controller.signal });
    controller.abort('enough');
    await expect(resuming).rejects.toBe('enough');
    expect(await (await direct.resume(ticket)).release()).toBe(true);
  });

  test('closing the client closes its sockets', async ({ proxy, proxied, key }) => {
    // Without this, fetch would keep its own connections open for the next client.
    const closing = (url, init) => fetch(url, { ...init, headers: { ...init.headers, connection: 'close' } });
    const locks = proxied({ transport, fetch: closing });
    await locks.acquire(key);
    await lineUp(locks, key, () => locks.acquire(key));
    await locks.close();
    await eventually(() => expect(proxy.counts.open).toBe(0));
  });
});

describe.concurrent('sockets', () => {
  const socketsOf = (proxy) => proxy.requests.filter((line) => line.startsWith('GET /v1/socket'));

  test('calls for one key use one socket, one after another', async ({ proxy, proxied, key }) => {
    const locks = proxied({ transport: 'websocket' });
    for (let round = 0; round < 40; round++) await locks.withLock(key, () => {});
    expect(proxy.counts.connections).toBe(1);
  });

  test('a stream of new keys leaves few sockets open', async ({ proxy, proxied, key }) => {
    const locks = proxied({ transport: 'websocket' });
    for (let index = 0; index < 80; index++) await locks.withLock(`${key}:${index}`, () => {});
    await eventually(() => expect(proxy.counts).toMatchObject({ connections: 80, open: 64 }));
  });

  test('auto does not churn sockets over more keys than it keeps', async ({ proxy, proxied, key }) => {
    const locks = proxied();
    const useTwice = async (each: string) => {
      for (const _ of [1, 2]) await locks.withLock(each, () => {});
    };
    for (let turn = 0; turn < 160; turn++) await useTwice(`${key}:${turn % 80}`);
    expect(proxy.requests.filter((line) => line.includes('/v1/socket')).length).toBeLessThanOrEqual(80);
  });

  test("auto serves a client's first call on a busy key first", async ({ proxied, direct, key }) => {
    const lease = await direct.acquire(key);
    const locks = proxied();
    const served: number[] = [];
    const calls = [1, 2, 3, 4, 5].map((number) => locks.withLock(key, () => served.push(number)));
    await untilCrowd(direct, key, { waiting: 5 });
    await lease.release();
    await Promise.all(calls);
    expect(served).toEqual([1, 2, 3, 4, 5]);
  });

  test('a socket carries 16 calls at once', async ({ proxy, proxied, key }) => {
    const locks = proxied({ transport: 'websocket' });
    await Promise.all(Array.from({ length: 48 }, () => locks.withLock(key, () => {})));
    expect(proxy.counts.connections).toBe(3);
  });

  test('a waiter that gives up takes nothing from the lease on its socket', async ({
    proxied,
    direct,
    key,
  }) => {
    const locks = proxied({ transport: 'websocket' });
    const lease = await locks.acquire(key, { graceMs: 0 });
    await failsWith(locks.acquire(key, { waitMs: 50 }), 'timeout');
    await expect(locks.acquire(key, { signal: AbortSignal.timeout(50) })).rejects.toThrow('timeout');
    expect(await direct.tryAcquire(key, { waitMs: 100 })).toBeNull();
    expect(await lease.release()).toBe(true);
  });

  test('an idle socket that was cut is replaced unnoticed', async ({ proxy, proxied, events, key }) => {
    const locks = proxied({ transport: 'websocket' });
    await locks.withLock(key, () => {});
    proxy.cut();
    expect((await locks.acquire(key)).scope).toBe('global');
    expect(events).toEqual([]);
  });

  test('auto starts on HTTP, and opens a socket to wait', async ({ proxy, proxied, direct, key }) => {
    const locks = proxied();
    await direct.acquire(key);
    expect(await locks.tryAcquire(key)).toBeNull();
    expect(socketsOf(proxy)).toEqual([]);
    await lineUp(direct, key, () => locks.acquire(key));
    expect(socketsOf(proxy)).toHaveLength(1);
  });

  test('http never opens a socket, and no URL shows the token', async ({ proxy, proxied, service, key }) => {
    await proxied({ transport: 'http' }).withLock(key, (lease) => lease.renew(), { graceMs: 0 });
    expect(socketsOf(proxy)).toEqual([]);
    await proxied({ transport: 'websocket' }).withLock(key, () => {});
    expect(proxy.requests.join()).not.toContain(service.token);
  });

  test('a holder that is cut off and back within graceMs keeps its lease', async ({
    proxy,
    proxied,
    direct,
    key,
  }) => {
    const lease = await proxied().acquire(key, { ttlMs: HOUR_MS, graceMs: 3000 });
    proxy.cut();
    expect(await direct.tryAcquire(key, { waitMs: 3500 })).toBeNull();
    expect(await lease.release()).toBe(true);
  });

  test('with graceMs: 0, a holder that is cut off loses the key, and hears of it', async ({
    proxy,
    proxied,
    direct,
    key,
  }) => {
    const lease = await proxied().acquire(key, { ttlMs: HOUR_MS, graceMs: 0 });
    const next = inBackground(direct.acquire(key));
    proxy.set('refuse');
    await next;
    proxy.set('pass');
    expect(await abortOf(lease)).toMatchObject({ code: 'lease_lost' });
  });
});

test('a settle whose reply is lost is not sent again, since a restarted key would apply it twice', async ({
  proxied,
  events,
  key,
}) => {
  let settles = 0;
  async function losesReply(url, init) {
    const response = await fetch(url, init);
    if (!url.endsWith('/settle')) return response;
    settles++;
    throw new Error('The connection was reset.');
  }
  const locks = proxied({ transport: 'http', fetch: losesReply });
  await (await locks.throttle(key, { rate: 10, perMs: HOUR_MS, cost: 8 })).settle(5);
  expect([settles, events.map(({ type }) => type)]).toEqual([1, ['degraded']]);
  expect((await locks.inspect(key)).rate.spent).toBe(5);
});
