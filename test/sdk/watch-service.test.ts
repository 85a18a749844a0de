import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import { expect, onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import { edge, failover } from '../../sdk/index.ts';
import { MAX_WATCHES } from '../../src/protocol/limits.ts';
import { PUSH_PAUSE_MS } from '../../src/server/key/status-feed.ts';
import { signToken } from '../../src/server/token.ts';
import { eventually, failsWith } from '../support/lock-checks.ts';
import { untilOwners } from '../support/watch-checks.ts';
import { serviceOn, test as serviceTest } from './service-test.ts';

const test = serviceTest.extend({ service: serviceOn('workerd') });

const count = (proxy, route) => proxy.requests.filter((line) => line.startsWith(`GET /v1/${route}`)).length;
const tokenFor = (prefix, lastsMs, secret) =>
  signToken({ prefix, admin: false, untilMs: Date.now() + lastsMs }, secret);

test('changes are pushed, and after a cut the watch catches up and connects again', async ({
  proxied,
  proxy,
  direct,
  key,
}) => {
  const watch = proxied().watch(key);
  await watch.next();
  const lease = await direct.acquire(key, { owner: 'first' });
  await untilOwners(watch, ['first']);
  expect([count(proxy, 'status'), count(proxy, 'watch')]).toEqual([1, 1]);

  proxy.cut();
  await lease.release();
  await untilOwners(watch, []);
  await eventually(() => expect(count(proxy, 'watch')).toBe(2));
  const polls = count(proxy, 'status');
  await direct.acquire(key, { owner: 'second' });
  await untilOwners(watch, ['second']);
  expect(count(proxy, 'status')).toBe(polls);
});

test('a push tells of the end of a lease that was taken over HTTP and left to run out', async ({
  proxied,
  proxy,
  direct,
  key,
}) => {
  const watch = proxied().watch(key);
  await watch.next();
  const first = await direct.acquire(key, { owner: 'first' });
  await untilOwners(watch, ['first']);
  await first.release();
  await untilOwners(watch, []);
  // A push that is put off would step the key again, and so set the alarm by chance.
  await setTimeout(3 * PUSH_PAUSE_MS);
  const holder = proxied({ transport: 'http' });
  const seen = untilOwners(watch, ['gone']);
  (await holder.acquire(key, { owner: 'gone', ttlMs: 3000 })).detach();
  await seen;
  await untilOwners(watch, []);
  expect(count(proxy, 'status')).toBe(1);
});

test('a socket that dies silently is replaced', async ({ proxied, proxy, direct, key }) => {
  const watch = proxied({ timeoutMs: 2000 }).watch(key);
  await watch.next();
  const lease = await direct.acquire(key, { owner: 'first' });
  await untilOwners(watch, ['first']);
  proxy.freeze();
  await lease.release();
  expect(await untilOwners(watch, [])).toMatchObject({ key });
});

test('where upgrades are never answered, it polls', async ({ proxied, proxy, direct, key }) => {
  proxy.set('no-upgrades');
  const watch = proxied({ timeoutMs: 2000 }).watch(key);
  await watch.next();
  await direct.acquire(key, { owner: 'first' });
  await untilOwners(watch, ['first']);
  expect(count(proxy, 'status')).toBeGreaterThan(1);
});

test('a client with many watches polls some, and still has room to wait', async ({
  proxied,
  proxy,
  direct,
  key,
}) => {
  const locks = proxied();
  const watches = Array.from({ length: 130 }, () => locks.watch(key));
  await Promise.all(watches.map((watch) => watch.next()));
  const lease = await direct.acquire(key, { owner: 'first' });
  await Promise.all(watches.map((watch) => untilOwners(watch, ['first'])));
  expect(count(proxy, 'watch')).toBe(128);
  await locks.acquire(key, { onQueued: () => lease.release() });
});

test('leaving the loop closes the socket', async ({ proxied, proxy, direct, key }) => {
  const watch = proxied().watch(key);
  await watch.next();
  await direct.acquire(key, { owner: 'first' });
  await untilOwners(watch, ['first']);
  await watch.return();
  // At most the connection of the first status call is left.
  await eventually(() => expect(proxy.counts.open).toBeLessThan(proxy.counts.connections));
});

test("a scoped token watches only its own keys, and a watch ends after the token's expiry", async ({
  proxied,
  service,
  direct,
  key,
}) => {
  const token = await tokenFor(key, 4000, service.token);
  const headers = { authorization: `Bearer ${await tokenFor(key, 600_000, service.token)}` };
  const [refusal] = await once(new WebSocket(`${service.url}/v1/watch?key=other`, { headers }), 'error');
  expect(refusal.message).toContain('403');

  const locks = proxied({ token });
  const ended = (async () => {
    for await (const _ of locks.watch(key));
  })().catch((error) => error);
  await eventually(() => failsWith(locks.inspect(key), 'unauthorized'));
  await direct.acquire(key);
  expect(await ended).toMatchObject({ code: 'unauthorized', message: expect.stringContaining(key) });
});

test('with a token function, a watch outlives its first token', async ({ proxied, service, direct, key }) => {
  const tokens = [];
  const token = async () =>
    tokens[tokens.push(await tokenFor(key, tokens.length ? 600_000 : 3000, service.token)) - 1];
  const watch = proxied({ token }).watch(key);
  await watch.next();
  await eventually(() => failsWith(proxied({ token: tokens[0] }).inspect(key), 'unauthorized'));
  await direct.acquire(key, { owner: 'later' });
  await untilOwners(watch, ['later']);
  expect(tokens).toHaveLength(2);
});

test('a watch past the limit fails with queue_full, in a group too', async ({
  service,
  address,
  direct,
  connect,
  key,
}) => {
  const headers = { authorization: `Bearer ${service.token}` };
  const open = async () => {
    const socket = new WebSocket(`${service.url}/v1/watch?key=${key}`, { headers });
    const pings = setInterval(() => socket.readyState === socket.OPEN && socket.send('ping'), 5000);
    onTestFinished(() => {
      clearInterval(pings);
      socket.terminate();
    });
    await once(socket, 'message');
  };
  await Promise.all(Array.from({ length: MAX_WATCHES }, open));
  for (const locks of [direct, connect({ backend: failover([edge(address)]) })]) {
    const watch = locks.watch(key);
    await failsWith(
      watch.next().then(() => watch.next()),
      'queue_full',
      `${MAX_WATCHES} watches`,
    );
  }
});
