import { afterAll, afterEach, describe, expect, test } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { bundleWorker, runBesideService, serviceBindings } from '../support/bundle-worker.ts';
import { serve } from '../support/serve.ts';

const script = await bundleWorker('test/workers/app.ts');
const service = await serve();
const { bindings, durableObjects } = serviceBindings(service.token);
const app = await runBesideService(
  {
    script,
    bindings: { ...bindings, HERDLOCK_URL: service.url },
    durableObjects,
    serviceBindings: { HERDLOCK: 'herdlock' },
  },
  service.token,
);
afterEach(() => {
  expect(app.logs.splice(0).filter((line) => /I\/O|different request|Uncaught|hung/i.test(line))).toEqual([]);
});
afterAll(async () => {
  await app.miniflare.dispose();
  await service.stop();
});

const caller = (client, scope) => async (action, key) =>
  (await fetch(`${app.url}/?${new URLSearchParams({ client, scope, action, key })}`)).json();
const many = (count, call) => Promise.all(Array.from({ length: count }, (_, index) => call(index)));
const upTo = (count) => Array.from({ length: count }, (_, index) => index + 1);
const sorted = (replies) => replies.map((reply) => reply.result ?? reply.error).sort((a, b) => a - b);

describe.each([
  ['binding', 'module'],
  ['binding', 'request'],
  ['sockets', 'module'],
  ['http', 'module'],
  ['url', 'module'],
  ['url', 'request'],
  ['mounted', 'module'],
  ['paired', 'module'],
])('a client by %s, made once per %s', (client, scope) => {
  const call = caller(client, scope);
  const keyFor = (name) => `${client}:${scope}:${name}`;
  const status = async (key) => (await call('inspect', key)).result;

  test('concurrent requests take turns, and leave nothing held', async () => {
    const key = keyFor('count');
    expect(sorted(await many(40, (index) => call(index % 4 ? 'count' : 'countTwo', key)))).toEqual(upTo(40));
    for (const each of [key, `${key}:other`])
      expect(await status(each)).toMatchObject({ holders: [], waiting: 0 });
  });

  test('a herd of requests shares one run, although one of them has ended early', async () => {
    const key = keyFor('flight');
    const first = call('flight', key);
    await expect.poll(async () => (await status(key)).holders.length).toBe(1);
    if (client !== 'http') await call('leaveEarly', key);
    await expect.poll(async () => (await status(key)).waiting).toBe(0);
    const herd = many(10, () => call('flight', key));
    await expect.poll(async () => (await status(key)).waiting).toBe(10);
    await call('open', key);
    expect([await first, ...(await herd)]).toEqual(Array(11).fill({ result: 1 }));
    expect((await status(key)).holders).toEqual([]);
  });

  test('one request resumes what another detached', async () => {
    const key = keyFor('detach');
    const { result: ticket } = await call('detach', key);
    expect((await status(key)).holders).toHaveLength(1);
    expect(await call('resume', ticket)).toEqual({ result: true });
    expect(await call('count', key)).toEqual({ result: 1 });
  });
});

test('a forced release from one request aborts the holder in another', async () => {
  const call = caller('paired', 'module');
  const holder = call('holdUntilLost', 'forced');
  await expect.poll(async () => (await call('inspect', 'forced')).result.holders.length).toBe(1);
  expect(await call('force', 'forced')).toEqual({ result: 1 });
  expect(await holder).toEqual({ error: 'lease_lost' });
  expect(await call('count', 'forced')).toEqual({ result: 1 });
});

test('in an outage, requests take turns on a memory fallback at module scope', async () => {
  expect(sorted(await many(40, () => caller('outage', 'module')('count', 'outage')))).toEqual(upTo(40));
});

test('a wrong token is refused, over HTTP and over a socket, and never granted by the failsafe', async () => {
  const call = caller('wrongToken', 'module');
  expect([await call('count', 'k'), await call('flight', 'k')]).toEqual(
    Array(2).fill({ error: 'unauthorized' }),
  );
});

test.each(['http', 'websocket'])('the service works mounted under a path, over %s', async (transport) => {
  await using locks = createLocks({
    backend: edge({ url: `${app.url}/locks`, token: service.token, transport }),
  });
  const lease = await locks.acquire(transport);
  expect((await caller('mounted', 'module')('inspect', transport)).result.holders).toMatchObject([
    { fence: lease.fence },
  ]);
});
