// How long a log lasts for its records, and what they cost it, over a simulated store.
import { expect, test } from 'vitest';
import { logName, readRows } from '../../sdk/backends/log/format.ts';
import { World } from '../simulation/world/world.ts';
import { SimulatedDatabase } from './simulated-database.ts';

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
const never = () => expect.unreachable('The work ran again.');
const codeOf = (call) =>
  call.then(
    () => 'served',
    (error) => error.code,
  );

function scene() {
  const world = new World(1);
  const database = new SimulatedDatabase(world);
  const { timeline } = world;
  const client = (hasWakeUp = true) => database.client(world.addMachine(), hasWakeUp);
  const log = () => database.logs.get(logName('k'));
  const finish = (call) => timeline.finish(call);
  return { world, database, timeline, client, log, finish, pass: (ms) => timeline.pass(ms) };
}

test('a log lasts for retainMs, and little longer', async () => {
  const { client, finish, pass, log, timeline } = scene();
  await finish(client().once('k', () => 'old', { retainMs: 30 * DAY_MS }));
  await pass(30 * DAY_MS - 1000);
  expect(await finish(client().once('k', never))).toBe('old');
  await pass(2000);
  expect((await finish(client().inspect('k'))).once).toBeUndefined();
  expect(log().keepUntilMs - timeline.nowMs).toBeLessThan(HOUR_MS);
  expect(await finish(client().once('k', () => 'new'))).toBe('new');
});

test('a log lasts for retainMs after a success that came long after its lease', async () => {
  const { world, database, client, finish, pass } = scene();
  const machine = world.addMachine();
  const work = async () => {
    machine.silentUntilMs = world.timeline.nowMs + HOUR_MS / 2;
    await machine.sleep(HOUR_MS / 2);
    return 'late';
  };
  expect(await finish(database.client(machine).once('k', work))).toBe('late');
  await pass(DAY_MS - 60_000);
  expect(await finish(client().once('k', never))).toBe('late');
});

test('a log lasts for the window of a rate, even if a later caller names a shorter one', async () => {
  const { client, finish, pass } = scene();
  await finish(client().throttle('k', { rate: 2, perMs: DAY_MS }));
  await pass(DAY_MS / 2);
  await finish(client().throttle('k', { rate: 2, perMs: 1000 }));
  await pass(DAY_MS - 1000);
  expect(await finish(codeOf(client().throttle('k', { rate: 1, perMs: DAY_MS, waitMs: 500 })))).toBe(
    'timeout',
  );
});

test.each([
  [30 * DAY_MS, 29 * DAY_MS],
  [undefined, 60 * DAY_MS],
])('a log lasts for a cap with forMs %s', async (forMs, laterMs) => {
  const { client, finish, pass } = scene();
  await finish(client().setLimit('k', 0, { forMs }));
  await pass(laterMs);
  expect(await finish(client().tryAcquire('k'))).toBeNull();
});

test('a repeat of a success adds no entry, and nor does a mismatch or a forget of nothing', async () => {
  const { client, finish, pass, log } = scene();
  const locks = client();
  expect([await finish(locks.forget('k')), log()]).toEqual([false, undefined]);
  await finish(locks.once('k', () => 1));
  await pass(100);
  const entries = log().all.length;
  expect(await finish(Promise.all([locks.once('k', never), client().once('k', never)]))).toEqual([1, 1]);
  expect(await finish(codeOf(client().once('k', never, { fingerprint: 'other' })))).toBe('mismatch');
  await pass(60_000);
  expect([entries, log().all.length]).toEqual([2, 2]);
});

test('a log moves to format 2 with its first new operation, and its snapshots carry the records', async () => {
  const { client, finish, log } = scene();
  const locks = client();
  const cycles = async () => {
    for (let count = 0; count < 100; count++) await locks.withLock('k', () => {}, { headStartMs: 0 });
  };
  const formats = () => {
    const { entries, snapshot } = readRows([log().snapshot.row, ...log().all]);
    return [snapshot.saved.format, ...new Set(entries.map(({ entry }) => entry.format))];
  };
  await finish(cycles().then(() => locks.forceRelease('k', undefined, { reason: 'stuck' })));
  expect(formats()).toEqual([1, 1]);
  await finish(
    locks
      .once('k', () => 'receipt')
      .then(cycles)
      .then(cycles),
  );
  expect(formats()).toEqual([2, 1, 2]);
  expect(log().entries.some(({ row }) => row.includes('receipt'))).toBe(false);
  expect(await finish(client().once('k', never))).toBe('receipt');
});

test.each([true, false])(
  'eight clients use nearly all of a rate, and no more (woken: %s)',
  async (hasWakeUp) => {
    const { client, finish, timeline } = scene();
    const times = [];
    const spend = async (locks) => {
      for (let count = 0; count < 50; count++) {
        await locks.throttle('k', { rate: 5, perMs: 1000 });
        times.push(timeline.nowMs);
      }
    };
    await finish(Promise.all(Array.from({ length: 8 }, () => spend(client(hasWakeUp)))));
    const idealMs = (times.length / 5 - 1) * 1000;
    expect(times.at(-1) - times[0]).toBeGreaterThan(idealMs);
    expect(times.at(-1) - times[0]).toBeLessThan(idealMs * (hasWakeUp ? 1.02 : 1.1));
  },
);

test('a waiter hears at once of a cap that will soon end', async () => {
  const { client, finish, pass, timeline } = scene();
  const operator = client();
  await finish(operator.setLimit('k', 0));
  const calls = [client().acquire('k'), client().throttle('k', { rate: 1, perMs: 1000 })];
  await pass(100);
  const fromMs = timeline.nowMs;
  await finish(Promise.all([operator.setLimit('k', 0, { forMs: 200 }), ...calls]));
  expect(timeline.nowMs - fromMs).toBeLessThan(250);
});

test('a lifted cap does not keep a log, whoever writes last', async () => {
  const { client, finish, pass, log, timeline } = scene();
  const operator = client();
  await finish(operator.setLimit('k', 0));
  const calls = [operator, client(), client(), client(false)].map(async (locks) => {
    for (let count = 0; count < 5; count++) await locks.withLock('k', () => {});
  });
  await pass(100);
  await finish(Promise.all([operator.setLimit('k', null), ...calls]));
  await pass(1000);
  expect(log().keepUntilMs - timeline.nowMs).toBeLessThan(HOUR_MS / 10);
});

test.each([
  ['a lease', (locks) => locks.acquire('k', { ttlMs: DAY_MS }), DAY_MS],
  ['a hold', (locks) => locks.acquire('k', { minHoldMs: DAY_MS }), DAY_MS],
  ['a result', (locks) => locks.once('k', () => new Promise(() => {}), { retainMs: 9 * DAY_MS }), 9 * DAY_MS],
  ['a rate', (locks) => locks.throttle('k', { rate: 1, perMs: DAY_MS }), DAY_MS],
])(
  'a shortened log lasts for %s that a waiter is given by the entry of another',
  async (_, call, lastsMs) => {
    const { world, database, client, finish, pass, log, timeline } = scene();
    const [operator, machine] = [client(), world.addMachine()];
    await finish(operator.setLimit('k', 0));
    call(database.client(machine, false)).catch(() => {});
    await pass(100);
    machine.silentUntilMs = Infinity;
    await finish(operator.setLimit('k', 0, { forMs: 1000 }));
    await pass(2000);
    expect((await finish(operator.inspect('k'))).waiting).toBe(0);
    expect(log().keepUntilMs - timeline.nowMs).toBeGreaterThan(lastsMs);
    expect(log().keepUntilMs - timeline.nowMs).toBeLessThan(lastsMs + HOUR_MS);
  },
);

test('a client that has lifted a cap pays nothing more for it, though it stays on the key', async () => {
  const { database, client, finish, pass } = scene();
  const locks = client();
  const lease = await finish(locks.acquire('k', { ttlMs: HOUR_MS }));
  await finish(locks.setLimit('k', 5).then(() => locks.setLimit('k', null)));
  await pass(100);
  const before = database.exchanges;
  await finish(lease.renew());
  await pass(100);
  expect(database.exchanges - before).toBe(1);
});
