import assert from 'node:assert/strict';
import { DatabaseSync } from 'node:sqlite';
import {
  type Backend,
  createLocks,
  type EdgeOptions,
  edge,
  type ForAnyResult,
  failover,
  type Health,
  type Json,
  type KeyStatus,
  type Lease,
  LockError,
  type LockErrorCode,
  type LockEvent,
  type Locks,
  type LocksOptions,
  type MultiLease,
  memory,
  quorum,
  type Scope,
} from 'herdlock';
import { createPool, type Loan, type Pool, type PoolOptions, type PoolStats } from 'herdlock/pool';
import { type SqliteOptions, sqlite } from 'herdlock/sqlite';
import {
  type RunningService,
  type ServiceOptions,
  startService,
  type TestBackend,
  testBackend,
} from 'herdlock/testing';
import { useClient } from './client.js';
import {
  acquireOptions,
  eventCounts,
  flightOptions,
  httpStatus,
  isUp,
  reach,
  readerOptions,
  resumeOptions,
  value,
} from './options.js';

/** Compiles only if the value has this type. `any` would fit every type, so it is refused. */
const typed =
  <Expected>() =>
  <Actual extends Expected>(actual: Actual, ..._notAny: 0 extends 1 & Actual ? [never] : []): Expected =>
    actual;
const number = typed<number>();
const boolean = typed<boolean>();
const string = typed<string>();

async function useLeases(locks: Locks, scope: Scope) {
  const lease: Lease = await locks.acquire('one', acquireOptions);
  assert.equal(string(lease.key), 'one');
  assert.equal(reach[typed<Scope>()(lease.scope)], reach[scope]);
  assert.equal(typed<AbortSignal>()(lease.signal).aborted, false);
  await lease.renew();
  await lease.renew({ ttlMs: 120_000 });
  assert.equal(typed<Lease | null>()(await locks.tryAcquire('one')), null);

  const status: KeyStatus = await locks.inspect('one');
  assert.deepEqual([string(status.key), number(status.waiting), status.holders.length], ['one', 0, 1]);
  for (const { owner, fence, weight, limit, heldMs, expiresInMs } of status.holders) {
    assert.equal(typed<string | null>()(owner), 'program');
    assert.equal(number(fence), typed<number | null>()(lease.fence));
    assert.deepEqual([number(weight), typed<number | null>()(limit)], [2, 3]);
    assert.ok(number(heldMs) >= 0 && number(expiresInMs) > 0);
  }

  const waiter = locks.acquireForAny('one', { owner: 'waiter' });
  let waiters: KeyStatus['waiters'] = [];
  while (waiters.length === 0) ({ waiters } = await locks.inspect('one'));
  for (const { owner, mode, weight, waitedMs } of waiters) {
    assert.deepEqual([typed<string | null>()(owner), string(mode)], ['waiter', 'any']);
    assert.ok(number(weight) === 1 && number(waitedMs) >= 0);
  }
  assert.equal(boolean(await lease.complete(value)), true);
  const result: ForAnyResult = await waiter;
  assert.deepEqual(
    result.status === 'locked' ? typed<Lease>()(result.lease) : typed<Json | undefined>()(result.value),
    value,
  );

  const ticket = string((await locks.acquire('handed')).detach());
  assert.equal(boolean(await typed<Lease>()(await locks.resume(ticket, resumeOptions)).release()), true);
  const several: MultiLease = await locks.acquireAll([
    'a',
    { key: 'b', limit: 2, weight: 2 },
    { key: 'c', shared: true },
  ] as const);
  await using resumed = await locks.resume<MultiLease>(several.detach());
  assert.deepEqual(typed<readonly string[]>()(resumed.keys), ['a', 'b', 'c']);
  assert.equal(number(await locks.forceRelease('a', typed<number | null>()(resumed.fenceOf('a')) ?? 0)), 1);
  assert.equal(await locks.forceRelease('nobody'), 0);
}

async function useCallbacks(locks: Locks) {
  assert.equal(string(await locks.withLock('x', (lease) => lease.key, readerOptions)), 'x');
  assert.equal(number(await locks.withLock(['x', 'y'], async (lease) => lease.keys.length)), 2);
  for (const keys of ['x', ['x', 'y']]) {
    assert.equal(
      boolean(await locks.withLock(keys, (lease: Lease | MultiLease) => lease.signal.aborted)),
      false,
    );
  }
  assert.equal(string(await locks.singleflight('page', (lease) => lease.key, flightOptions)), 'page');
  assert.equal(number(await locks.singleflight('page', async () => 1, { cached: async () => 2 })), 2);
}

async function useOutage() {
  const backend: TestBackend = testBackend();
  const options: LocksOptions = {
    backend,
    fallback: memory(),
    failsafe: 'grant',
    prefix: 'app:',
    defaults: { ttlMs: 60_000, waitMs: 60_000, owner: 'program', autoRenew: false },
    onEvent({ type, key, error }: LockEvent) {
      eventCounts[type]++;
      typed<string | undefined>()(key);
      typed<LockError | undefined>()(error);
    },
  };
  await using locks = createLocks(options);
  const { state, since }: Health = locks.health;
  assert.ok(isUp[state] && number(since) <= Date.now());
  backend.setReachable(false);
  assert.equal(await locks.withLock('x', ({ scope }) => scope), 'process');
  assert.equal(eventCounts.fallback, 1);
  await assert.rejects(
    locks.acquire('x', { minScope: 'global' }),
    (error) => error instanceof LockError && httpStatus[typed<LockErrorCode>()(error.code)] === 503,
  );

  const own: Error = new LockError('closed', 'Shutting down', { cause: 'a deploy' });
  assert.deepEqual([own.name, own.message, own.cause], [LockError.name, 'Shutting down', 'a deploy']);
  assert.equal(typed<'LockError'>()(new LockError('invalid', 'No cause').name), 'LockError');
}

async function usePool() {
  await using locks = createLocks({ backend: memory() });
  const options: PoolOptions<{ open: boolean }> = {
    create: async () => ({ open: true }),
    destroy: (connection) => Object.assign(connection, { open: false }),
    verify: (connection) => connection.open,
    reset: async (connection) => connection.open,
    max: 2,
    idleMs: 60_000,
    waitMs: 60_000,
    guard: { locks, key: 'database', limit: 2 },
  };
  await using pool: Pool<{ open: boolean }> = createPool(options);
  const { signal } = new AbortController();
  assert.equal(boolean(await pool.use((connection, loan) => connection === loan.value, { signal })), true);
  await using loan: Loan<{ open: boolean }> = await pool.acquire({ signal });
  assert.deepEqual([boolean(loan.value.open), typed<AbortSignal>()(loan.signal).aborted], [true, false]);
  const { size, idle, inUse, waiting }: PoolStats = pool.stats;
  assert.deepEqual([number(size), number(idle), number(inUse), number(waiting)], [1, 0, 1, 0]);
  await loan.discard();
  await (await pool.acquire()).release();
  await pool.close();
}

const serviceOptions: ServiceOptions = { port: 0, token: 'a-secret', dataDir: 'data' };
const service: RunningService = await startService(serviceOptions);
try {
  const common = { token: string(service.token), timeoutMs: 30_000 };
  const url = string(service.url);
  const edges: EdgeOptions[] = [
    { ...common, url, transport: 'auto', name: 'main' },
    { ...common, url: new URL(url), transport: 'websocket', token: async () => service.token },
    { ...common, url, transport: 'http', fetch },
    { ...common, url, fetch: { fetch: (to: string, init: RequestInit) => fetch(to, init) } },
  ];
  const files: SqliteOptions[] = [{ path: 'locks.db' }, { database: new DatabaseSync('app.db') }];
  typed<SqliteOptions>()({ database: { exec: (sql: string) => sql, prepare: (sql: string) => sql } });
  const member = edge({ ...common, url });
  const backends: [Backend, Scope][] = [
    [memory(), 'process'],
    [failover([member] as const), 'global'],
    ...edges.map((options): [Backend, Scope] => [edge(options), 'global']),
    ...files.map((options): [Backend, Scope] => [sqlite(options), 'host']),
  ];
  for (const [at, [backend, scope]] of backends.entries()) {
    const locks = createLocks({ backend, prefix: `${at}:` });
    await useLeases(locks, scope);
    await useCallbacks(locks);
    await locks.close();
    await useClient(backend, `${at}:`);
  }

  await using majority = createLocks({ backend: quorum([member] as const) });
  assert.equal(await majority.withLock('majority', ({ fence }) => fence), null);

  Object.assign(process.env, { HERDLOCK_URL: url, HERDLOCK_TOKEN: service.token });
  await using byDefault = createLocks();
  assert.equal(await byDefault.withLock('default', ({ scope }) => scope), 'global');
} finally {
  await service.stop();
}
await useOutage();
await usePool();
console.log('finished');
