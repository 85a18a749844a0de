import { expect, vi } from 'vitest';
import { fakeMachine, pass, watched } from './fake-machine.ts';
import { rowsIn, test } from './file-test.ts';

const DAY_MS = 86_400_000;
const GRANTED = { scope: 'host' };

test.for([DAY_MS, -DAY_MS])(
  'a wall clock that jumps by %i ms moves no deadline',
  async (jumpMs, { path }) => {
    const machine = fakeMachine(path);
    const held = await machine.start().locks.acquire('k', { ttlMs: 5000, autoRenew: false });
    vi.setSystemTime(Date.now() + jumpMs);
    const waiter = watched(machine.start().locks.acquire('k'));
    await pass(4990);
    expect(waiter.outcome).toBeUndefined();
    await pass(20);
    expect(waiter.outcome.fence).toBeGreaterThan(held.fence);
  },
);

test.for([true, false])(
  'fences rise across idle clean-up and a reboot into a wrong date (boots have ids: %s)',
  async (namesBoots, { path }) => {
    const machine = fakeMachine(path);
    const before = machine.start({ namesBoots });
    const fence = await before.locks.withLock('k', (lease) => lease.fence);
    await pass(600_000);
    expect(rowsIn(path, 'keys')).toBe(0);
    before.kill();
    machine.reboot();
    vi.setSystemTime(0);

    const { locks } = machine.start({ namesBoots });
    expect((await locks.acquire('k', { ttlMs: 1000, autoRenew: false })).fence).toBeGreaterThan(fence);
    const waiter = watched(locks.acquire('k'));
    await pass(1010);
    expect(waiter.outcome).toMatchObject(GRANTED);
  },
);

test('time spent switched off counts against a lease, and a detached lease outlives a quick reboot', async ({
  path,
}) => {
  const machine = fakeMachine(path);
  const before = machine.start();
  await before.locks.acquire('short', { ttlMs: 30_000 });
  const ticket = await (await before.locks.acquire('long', { ttlMs: 3_600_000 })).detach();
  before.kill();
  await pass(60_000);
  machine.reboot();

  const { locks } = machine.start();
  expect(await locks.tryAcquire('short')).toMatchObject(GRANTED);
  expect(await locks.tryAcquire('long')).toBeNull();
  expect(await locks.resume(ticket)).toMatchObject({ key: 'long' });
});

test('a stopped waiter is passed over after 30 s, and queues again when it runs', async ({ path }) => {
  const machine = fakeMachine(path);
  const [holder, stopped, patient] = [machine.start(), machine.start(), machine.start()];
  const held = await holder.locks.acquire('k');
  const first = watched(stopped.locks.acquire('k', { waitMs: Infinity }));
  await pass(1);
  const second = watched(patient.locks.acquire('k', { waitMs: Infinity }));
  await pass(1);
  stopped.stop();
  await pass(31_000);
  await held.release();
  await pass(0);
  expect(second.outcome).toMatchObject(GRANTED);

  // By now the file has dropped the stopped session, and the news that it was passed over.
  await pass(400_000);
  expect(rowsIn(path, 'mail')).toBe(0);
  stopped.resume();
  await pass(1);
  expect(first.outcome).toBeUndefined();
  await second.outcome.release();
  await pass(0);
  expect(first.outcome).toMatchObject(GRANTED);
});

test('a running waiter keeps its place for minutes', async ({ path }) => {
  const machine = fakeMachine(path);
  const { locks } = machine.start();
  const held = await locks.acquire('k');
  const first = watched(machine.start().locks.acquire('k', { waitMs: Infinity }));
  await pass(400_000);
  const second = watched(locks.acquire('k'));
  await pass(1);
  await held.release();
  await pass(0);
  expect([first.outcome?.key, second.outcome]).toEqual(['k', undefined]);
});

test('a stopped holder is not taken for dead, however long it is silent', async ({ path }) => {
  const machine = fakeMachine(path);
  const holder = machine.start();
  await holder.locks.acquire('k', { ttlMs: DAY_MS, graceMs: 0 });
  holder.stop();
  await pass(3_600_000);
  expect(await machine.start().locks.tryAcquire('k')).toBeNull();
});

test.for([
  { graceMs: 2000, freeAfterMs: 2000 },
  { graceMs: undefined, freeAfterMs: 10_000 },
])(
  'a dead holder with graceMs $graceMs keeps its key for $freeAfterMs ms',
  async ({ graceMs, freeAfterMs }, { path }) => {
    const machine = fakeMachine(path);
    const holder = machine.start();
    await holder.locks.acquire('k', { graceMs });
    const waiter = watched(machine.start().locks.acquire('k'));
    await pass(1);
    holder.kill();
    await pass(freeAfterMs - 10);
    expect(waiter.outcome).toBeUndefined();
    await pass(220);
    expect(waiter.outcome).toMatchObject(GRANTED);
  },
);
