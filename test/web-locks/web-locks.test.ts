import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { setTimeout } from 'node:timers/promises';
import { expect, vi } from 'vitest';
import { ASSUME_QUEUED_MS } from '../../sdk/extras/web-locks/request-queue.ts';
import { edge, LockError, memory } from '../../sdk/index.ts';
import { sqlite } from '../../sdk/sqlite.ts';
import { testBackend } from '../../sdk/testing.ts';
import { webLocks } from '../../sdk/web-locks.ts';
import { TRANSPORTS, test } from '../sdk/service-test.ts';

const untilAborted = ({ signal }) =>
  new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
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
  const [held, finished] = [Promise.withResolvers(), Promise.withResolvers()];
  const stolen = nameOf(victim.request(key, (lock) => held.resolve(lock) ?? finished.promise));
  const { fence, signal } = await held.promise;
  expect(await thief.request(key, { steal: true }, (lock) => lock.fence)).toBeGreaterThan(fence);
  expect([await stolen, signal.aborted, await victim.query()]).toEqual([
    'AbortError',
    true,
    { held: [], pending: [] },
  ]);
  finished.resolve();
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
    expect(await nameOf(thief.request(key, { steal: true }, untilAborted))).toBe('NotSupportedError');
  expect([await holder.release(), await waiter]).toEqual([true, 'ran']);
});

test('names that cannot be keys exclude across clients, and each is a lock of its own', async ({
  key,
  address,
  connect,
}) => {
  const [one, two] = upTo(2).map(() => webLocks(connect({ backend: edge(address), prefix: key })));
  const long = 'x'.repeat(5000);
  // The last would be a key, but for the prefix.
  const names = ['', '""', '\ud800', '\ud801', '\ufffd', '\\ud800', long, `${long}y`, 'x'.repeat(1024)];
  for (const name of names) {
    const tryAll = () =>
      Promise.all(names.map((each) => two.request(each, { ifAvailable: true }, (lock) => lock?.name)));
    expect(await one.request(name, tryAll)).toEqual(names.map((each) => (each === name ? undefined : each)));
  }
  const held = Promise.withResolvers();
  const stolen = nameOf(one.request('', (lock) => held.resolve() ?? untilAborted(lock)));
  await held.promise;
  await two.request('', { steal: true }, () => {});
  expect(await stolen).toBe('AbortError');
});

// Processes of different releases must lock the same key for a name.
test.for([
  ['settings', 'settings'],
  ['é'.repeat(512), 'é'.repeat(512)],
  ['', '-Eq4yyx7ALQHto1gbEnwf7jsNxTVy7WuvI5choD2C4SY'],
  ['\ud800', '-jAxZ3Q0nWq3NRipf4S6zUsvf6vlh6uT4WkZgUh330vU'],
])('a name has a fixed key (%#)', async ([name, key], { connect }) => {
  const locks = connect({ backend: memory() });
  expect((await webLocks(locks).request(name, () => locks.inspect(key))).holders).toHaveLength(1);
});

test.for(TRANSPORTS)(
  'query straight after request tells a free lock from one that another client holds, over %s',
  async (transport, { key, address, connect, direct }) => {
    const manager = webLocks(connect({ backend: edge({ ...address, transport }) }));
    const blocker = await direct.acquire(`${key}/busy`);
    const startMs = performance.now();
    let answeredInMs: number;
    const requests = [
      manager.request(`${key}/free`, () => {
        answeredInMs = performance.now() - startMs;
      }),
      manager.request(`${key}/busy`, () => {}),
    ];
    const { held, pending } = await manager.query();
    await blocker.release();
    await Promise.all(requests);
    expect(pending.at(-1).name).toBe(`${key}/busy`);
    // On a stalled machine the answer may be too late for the query.
    if (answeredInMs < ASSUME_QUEUED_MS) expect(held).toMatchObject([{ name: `${key}/free` }]);
  },
);

/** Holds back the client's next call of `method`, as a slow network would, until the result is called. */
function delayNext(locks, method) {
  const { promise, resolve } = Promise.withResolvers();
  const call = locks[method];
  vi.spyOn(locks, method).mockImplementationOnce((...args) => promise.then(() => call(...args)));
  return resolve;
}

test.for([
  ['shared', 'shared'],
  ['exclusive', undefined],
])(
  'a reader with ifAvailable, behind a slow %s request for a free lock, gets %s',
  async ([mode, expected], { key, connect }) => {
    const locks = connect({ backend: memory() });
    const manager = webLocks(locks);
    const arrive = delayNext(locks, 'withLock');
    const slow = manager.request(key, { mode }, () => 'ran');
    expect(await manager.request(key, { mode: 'shared', ifAvailable: true }, (lock) => lock?.mode)).toBe(
      expected,
    );
    arrive();
    expect(await slow).toBe('ran');
  },
);

test('ifAvailable gets a free lock, however long an earlier try takes to fail', async ({ key, connect }) => {
  const locks = connect({ backend: memory() });
  const manager = webLocks(locks);
  vi.spyOn(locks, 'withLock').mockImplementationOnce(async () => {
    await setTimeout(ASSUME_QUEUED_MS + 200);
    throw new LockError('queue_full', 'Overloaded.');
  });
  const tries = upTo(2).map(() => nameOf(manager.request(key, { ifAvailable: true }, (lock) => lock?.mode)));
  expect(await Promise.all(tries)).toEqual(['LockError', 'exclusive']);
});

test('ifAvailable rejects in an outage, also behind a request that waits it out', async ({
  key,
  connect,
}) => {
  const backend = testBackend();
  const manager = webLocks(connect({ backend }));
  backend.setReachable(false);
  const waiter = manager.request(key, () => 'ran');
  await expect(manager.request(key, { ifAvailable: true }, (lock) => lock)).rejects.toMatchObject({
    code: 'unavailable',
  });
  backend.setReachable(true);
  expect(await waiter).toBe('ran');
});

test('ifAvailable rejects while another connection writes to the SQLite file', async ({
  key,
  folder,
  connect,
}) => {
  const path = join(folder, 'locks.db');
  const manager = webLocks(connect({ backend: sqlite({ path }) }));
  const attempt = () => manager.request(key, { ifAvailable: true }, (lock) => lock?.mode);
  expect(await attempt()).toBe('exclusive');
  const writer = new DatabaseSync(path);
  writer.exec('BEGIN IMMEDIATE');
  const outcome = await attempt().catch(({ code }) => code);
  writer.close();
  expect([outcome, await attempt()]).toEqual(['queue_full', 'exclusive']);
});

test('closing the client ends a lock that is held until its signal aborts, and the wait behind it', async ({
  key,
  connect,
}) => {
  const locks = connect({ backend: memory() });
  const manager = webLocks(locks);
  const outcomes = upTo(2).map(() => nameOf(manager.request(key, untilAborted)));
  await expect.poll(async () => (await locks.inspect(key)).waiting).toBe(1);
  await locks.close();
  expect(await Promise.all(outcomes)).toEqual(['AbortError', 'LockError']);
});

test.for([
  [{}, 0],
  [{}, 5],
  [{ mode: 'shared' }, 0],
  [{ ifAvailable: true }, 0],
  [{ steal: true }, 0],
])(
  'a request with %j keeps its lock until its callback ends, past a drainMs of %d',
  async ([options, drainMs], { key, connect }) => {
    const backend = memory();
    const [locks, rival] = [connect({ backend }), connect({ backend })];
    const [started, finished] = [Promise.withResolvers(), Promise.withResolvers()];
    const manager = webLocks(locks);
    const request = nameOf(
      manager.request(key, options, (lock) => started.resolve(lock) ?? finished.promise),
    );
    const { signal } = await started.promise;
    const onClosed = vi.fn();
    const closing = locks.close({ drainMs }).then(onClosed);
    await expect.poll(() => signal.reason?.name).toBe('AbortError');
    expect([await rival.tryAcquire(key), onClosed.mock.calls]).toEqual([null, []]);
    expect((await manager.query()).held).toMatchObject([{ name: key }]);

    finished.resolve('ran');
    await closing;
    expect([await request, (await rival.inspect(key)).holders]).toEqual(['AbortError', []]);
  },
);

test.for(['its own', 'another'])(
  'a stuck callback whose lock %s client stole does not hold up close',
  async (who, { key, connect }) => {
    const backend = memory();
    const locks = connect({ backend });
    const manager = webLocks(locks);
    const held = Promise.withResolvers();
    const stolen = nameOf(manager.request(key, () => held.resolve() ?? new Promise(() => {})));
    await held.promise;
    const thief = who === 'another' ? webLocks(connect({ backend })) : manager;
    expect(await thief.request(key, { steal: true }, () => 'ran')).toBe('ran');
    await locks.close();
    expect(await stolen).toBe('AbortError');
  },
);

test.for(TRANSPORTS)(
  'a close that waits for a stuck callback ends when its lock is stolen, over %s',
  async (transport, { key, address, connect, direct }) => {
    const locks = connect({ backend: edge({ ...address, transport }), defaults: { ttlMs: 10_000 } });
    const held = Promise.withResolvers();
    const stuck = nameOf(webLocks(locks).request(key, () => held.resolve() ?? new Promise(() => {})));
    await held.promise;
    const closing = locks.close();
    expect(await stuck).toBe('AbortError');
    expect(await webLocks(direct).request(key, { steal: true }, () => 'ran')).toBe('ran');
    await closing;
  },
);

test('ifAvailable uses a lease that the client keeps', async ({ key, address, connect }) => {
  const locks = connect({
    backend: edge({ ...address, transport: 'websocket' }),
    defaults: { keepMs: 1000 },
  });
  const fence = () =>
    webLocks(locks).request(key, { ifAvailable: true }, (lock) => setTimeout(5, lock.fence));
  // The service's own fences are times in microseconds, so after a pause only a kept lease gives the next number.
  await expect.poll(async () => -(await fence()) + (await fence()), { interval: 1, timeout: 20_000 }).toBe(1);
});

test("ifAvailable gives null for a busy lock, whatever the client's maxQueue", async ({ key, connect }) => {
  const locks = connect({ backend: memory(), defaults: { maxQueue: 0 } });
  await locks.acquire(key);
  expect(await webLocks(locks).request(key, { ifAvailable: true }, (lock) => lock)).toBe(null);
});

test('an aborted writer lets the readers behind it in', async ({ key, connect }) => {
  const locks = connect({ backend: memory() });
  const manager = webLocks(locks);
  const leaving = new AbortController();
  await locks.acquire(key, { shared: true });
  const writer = nameOf(manager.request(key, { signal: leaving.signal }, untilAborted));
  const reader = manager.request(key, { mode: 'shared' }, () => 'read');
  await expect.poll(async () => (await locks.inspect(key)).waiting).toBe(2);
  leaving.abort();
  const latecomer = manager.request(key, { mode: 'shared', ifAvailable: true }, (lock) => lock?.mode);
  expect(await Promise.all([writer, reader, latecomer])).toEqual(['AbortError', 'read', 'shared']);
});
