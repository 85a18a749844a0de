import { expect } from 'vitest';
import { edge, memory } from '../../sdk/index.ts';
import { testBackend } from '../../sdk/testing.ts';
import { webLocks } from '../../sdk/web-locks.ts';
import { TRANSPORTS, test } from '../sdk/service-test.ts';

const forEver = () => new Promise(() => {});
const upTo = (count) => Array.from({ length: count }, (_, index) => index);
const nameOf = (request) => request.catch((error) => error.name);

test.for(TRANSPORTS)(
  'forty requests are granted in the order made, over %s',
  async (transport, { key, address, connect, direct }) => {
    const manager = webLocks(connect({ backend: edge({ ...address, transport }) }));
    const blocker = await direct.acquire(key);
    const order = [];
    const requests = upTo(40).map((index) =>
      manager.request(key, { mode: index % 5 < 2 ? 'exclusive' : 'shared' }, () => order.push(index)),
    );
    await expect.poll(async () => (await direct.inspect(key)).waiting).toBeGreaterThan(0);
    await blocker.release();
    await Promise.all(requests);
    expect(order).toEqual(upTo(40));
  },
);

test('the order holds when waiters reconnect in another order', async ({ key, connect }) => {
  const backend = testBackend();
  const [locks, other] = [connect({ backend }), connect({ backend })];
  const manager = webLocks(locks);
  const blocker = await other.acquire(key, { ttlMs: 600_000 });
  const order = [];
  const requests = upTo(12).map((index) =>
    manager.request(key, { mode: index % 4 ? 'exclusive' : 'shared' }, () => order.push(index)),
  );
  const waiting = async () => (await other.inspect(key)).waiting;
  await expect.poll(waiting).toBe(12);
  backend.setReachable(false);
  await expect.poll(() => locks.health.state).toBe('down');
  backend.setReachable(true);
  await expect.poll(waiting).toBe(12);
  await blocker.release();
  await Promise.all(requests);
  expect(order).toEqual(upTo(12));
});

test('managers on two clients share one queue with each other and with withLock', async ({
  key,
  address,
  connect,
  direct,
}) => {
  const [one, two] = upTo(2).map(() => webLocks(connect({ backend: edge(address) })));
  const blocker = await direct.acquire(key);
  const fences = [];
  const requests = [];
  for (const [index, manager] of [one, one, two, one].entries()) {
    requests.push(manager.request(key, ({ fence }) => fences.push([index, fence])));
    await expect.poll(async () => (await direct.inspect(key)).waiting).toBe(index + 1);
  }
  await blocker.release();
  await Promise.all(requests);
  expect(fences.toSorted((a, b) => a[1] - b[1]).map(([index]) => index)).toEqual(upTo(4));
});

test('ifAvailable does not wait behind a request over plain HTTP', async ({
  key,
  address,
  connect,
  direct,
}) => {
  const manager = webLocks(connect({ backend: edge({ ...address, transport: 'http' }) }));
  const blocker = await direct.acquire(key);
  const waiter = manager.request(key, () => 'ran');
  expect(await manager.request(key, { ifAvailable: true }, (lock) => lock)).toBe(null);
  await blocker.release();
  expect(await waiter).toBe('ran');
});

test("steal takes another client's lock, whose request rejects while its callback runs on", async ({
  key,
  address,
  connect,
}) => {
  const [victim, thief] = upTo(2).map(() => webLocks(connect({ backend: edge(address) })));
  const held = Promise.withResolvers();
  const stolen = nameOf(victim.request(key, (lock) => forEver(held.resolve(lock))));
  const { fence, signal } = await held.promise;
  expect(await thief.request(key, { steal: true }, (lock) => lock.fence)).toBeGreaterThan(fence);
  expect([await stolen, signal.aborted, await victim.query()]).toEqual([
    'AbortError',
    true,
    { held: [], pending: [] },
  ]);
});

test('a loss that comes to light at the release rejects the request too', async ({
  key,
  address,
  connect,
  direct,
}) => {
  const locks = connect({ backend: edge({ ...address, transport: 'http' }), defaults: { ttlMs: 600_000 } });
  expect(await nameOf(webLocks(locks).request(key, () => direct.forceRelease(key)))).toBe('AbortError');
});

test('steal is refused while anyone waits, and the holder keeps its lock', async ({ key, connect }) => {
  const locks = connect({ backend: memory() });
  const [manager, other] = [webLocks(locks), webLocks(locks)];
  const holder = await locks.acquire(key);
  const waiter = manager.request(key, () => 'ran');
  for (const thief of [manager, other])
    expect(await nameOf(thief.request(key, { steal: true }, forEver))).toBe('NotSupportedError');
  expect([await holder.release(), await waiter]).toEqual([true, 'ran']);
});

test.for(['', 'x'.repeat(1025), '\ud800'])(
  'a name that cannot be a key is refused (%#)',
  async (name, { connect }) => {
    await expect(webLocks(connect({ backend: memory() })).request(name, forEver)).rejects.toMatchObject({
      name: 'NotSupportedError',
      message: expect.stringContaining('1 to 1024 bytes'),
    });
  },
);

test('closing the client ends a lock that is held for ever, and the wait behind it', async ({
  key,
  connect,
}) => {
  const locks = connect({ backend: memory() });
  const manager = webLocks(locks);
  const outcomes = upTo(2).map(() => nameOf(manager.request(key, forEver)));
  await expect.poll(async () => (await locks.inspect(key)).waiting).toBe(1);
  await locks.close();
  expect(await Promise.all(outcomes)).toEqual(['AbortError', 'LockError']);
});

test('an aborted writer lets the readers behind it in', async ({ key, connect }) => {
  const locks = connect({ backend: memory() });
  const manager = webLocks(locks);
  const leaving = new AbortController();
  await locks.acquire(key, { shared: true });
  const writer = nameOf(manager.request(key, { signal: leaving.signal }, forEver));
  const reader = manager.request(key, { mode: 'shared' }, () => 'read');
  await expect.poll(async () => (await locks.inspect(key)).waiting).toBe(2);
  leaving.abort();
  const latecomer = manager.request(key, { mode: 'shared', ifAvailable: true }, (lock) => lock?.mode);
  expect(await Promise.all([writer, reader, latecomer])).toEqual(['AbortError', 'read', 'shared']);
});
