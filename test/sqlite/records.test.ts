import { readFileSync } from 'node:fs';
import { expect, vi } from 'vitest';
import { sqlite } from '../../sdk/sqlite.ts';
import { failsWith, untilCrowd } from '../support/lock-checks.ts';
import { fakeMachine, pass, watched } from './fake-machine.ts';
import { OPEN, rowsIn, test, withDatabase } from './file-test.ts';

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
const ONE_AN_HOUR = { rate: 1, perMs: HOUR_MS };
const never = () => expect.unreachable('The work ran again.');
const sample = (format) => readFileSync(new URL(`format-${format}.sql`, import.meta.url), 'utf8');
const formatOf = (path) =>
  withDatabase(path, (db) => db.prepare('SELECT format FROM herdlock_meta').get().format);
const schemaOf = (db) => db.prepare('SELECT sql FROM sqlite_master ORDER BY name').all();

test('a file stays in format 1 while it stores nothing that an older release would misread', async ({
  path,
}) => {
  const { locks } = fakeMachine(path).start();
  await locks.singleflight('k', () => 1);
  await locks.withLock('k', () => {}, { headStartMs: 1000 });
  await locks.forget('k');
  await locks.setLimit('k', null);
  await locks.forceRelease('k', undefined, { reason: 'stuck' });
  expect(formatOf(path)).toBe(1);
});

test.for([
  ['once', (locks) => locks.once('new', () => 1)],
  ['a rate', (locks) => locks.throttle('new', ONE_AN_HOUR)],
  ['a cap', (locks) => locks.setLimit('new', 0)],
  ['a waiter for once', (locks) => locks.once('nightly', never)],
  ['a waiter with a head start', (locks) => locks.acquire('nightly', { headStartMs: 1 })],
])(
  '%s moves a file of format 1 to format 2, with its holders, its queue and its fences',
  async ([, use], { path }) => {
    withDatabase(path, (db) => db.exec(sample(1)));
    const machine = fakeMachine(path);
    const { locks } = machine.start();
    const before = await locks.inspect('invoice:42');
    watched(use(machine.start().locks));
    await pass(0);
    expect(formatOf(path)).toBe(2);
    expect(withDatabase(path, schemaOf)).toEqual(
      withDatabase(':memory:', (db) => db.exec(sample(2)) ?? schemaOf(db)),
    );
    expect(before).toMatchObject({ holders: [{ fence: 4_102_444_800_000_000 }], waiting: 1 });
    expect(await machine.start().locks.inspect('invoice:42')).toEqual(before);
    expect(await locks.tryAcquire('nightly')).toBeNull();
  },
);

test('a file of format 2 keeps its result, its rate and its cap', async ({ path }) => {
  withDatabase(path, (db) => db.exec(sample(2)));
  const { locks } = fakeMachine(path).start();
  expect(await locks.once('charge:7', never, { fingerprint: 'abc' })).toEqual({ receipt: 7 });
  await failsWith(locks.throttle('calls', { ...ONE_AN_HOUR, waitMs: 0 }), 'timeout');
  await failsWith(locks.acquire('paused', { waitMs: 0 }), 'timeout', 'incident');
  expect((await locks.inspect('paused')).waiters).toMatchObject([{ mode: 'once' }]);
});

test('records outlast the idle clean-up and a reboot, and then end by themselves', async ({ path }) => {
  const machine = fakeMachine(path);
  const first = machine.start();
  await first.locks.once('paid', () => 'receipt', { retainMs: 30 * DAY_MS });
  await first.locks.throttle('calls', ONE_AN_HOUR);
  await first.locks.setLimit('paused', 0);
  await first.locks.setLimit('slowed', 1, { forMs: DAY_MS });
  await pass(HOUR_MS / 2);
  expect(['keys', 'claims', 'records'].map((table) => rowsIn(path, table))).toEqual([0, 0, 4]);
  first.kill();
  machine.reboot();

  const { locks } = machine.start();
  await failsWith(locks.throttle('calls', { ...ONE_AN_HOUR, waitMs: 0 }), 'timeout');
  await pass(29 * DAY_MS);
  expect(rowsIn(path, 'records')).toBe(2);
  expect(await locks.once('paid', never)).toBe('receipt');
  await pass(2 * DAY_MS);
  expect([rowsIn(path, 'records'), vi.getTimerCount()]).toEqual([1, 0]);
  expect(await locks.tryAcquire('paused')).toBeNull();
  await locks.setLimit('paused', null);
  expect(rowsIn(path, 'records')).toBe(0);
});

test('an attempt, a success, a cap and a forget wait for the disk, and a singleflight does not', async ({
  path,
}) => {
  const { start, counts } = fakeMachine(path);
  const { locks } = start();
  expect(await locks.once('paid', () => counts.syncs)).toBe(1);
  expect(counts.syncs).toBe(2);
  await locks.singleflight('page', () => 1);
  await locks.throttle('calls', ONE_AN_HOUR);
  expect(counts.syncs).toBe(2);
  await locks.setLimit('calls', 0);
  await locks.forget('paid');
  expect(counts.syncs).toBe(4);
});

test('processes that share a rate are served in order, as soon as it allows', async ({ path }) => {
  const { start } = fakeMachine(path);
  const clients = [start().locks, start().locks];
  const startMs = performance.now();
  const calls = [];
  for (let at = 0; at < 6; at++) {
    calls.push(
      clients[at % 2].throttle('k', { rate: 2, perMs: 1030 }).then(() => performance.now() - startMs),
    );
    await pass(0);
  }
  await pass(3000);
  expect(await Promise.all(calls)).toEqual([0, 0, 1030, 1030, 2060, 2060]);
});

test('a killed attempt is counted, and a killed success is kept', async ({ path, launch, connect }) => {
  const script = `${OPEN} await locks.once('k', async ({ attempt }) => {
    say('attempt', attempt); await told(); return attempt;
  }, { ttlMs: ${HOUR_MS}, graceMs: 0, waitMs: Infinity }); say('done'); await told();`;
  const locks = connect({ backend: sqlite({ path }) });
  const first = launch(script, { path });
  expect(await first.heard('attempt')).toBe(1);
  const second = launch(script, { path });
  await untilCrowd(locks, 'k', { waiting: 1 });
  await first.kill();
  expect(await second.heard('attempt')).toBe(2);
  second.tell();
  await second.heard('done');
  await second.kill();
  expect(await locks.once('k', never)).toBe(2);
});
