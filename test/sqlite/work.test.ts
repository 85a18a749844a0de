import { expect } from 'vitest';
import { fakeMachine, pass, watched } from './fake-machine.ts';
import { rowsIn, test } from './file-test.ts';

test('a thousand calls from ten clients of a process take one write and one watcher', async ({ path }) => {
  const machine = fakeMachine(path);
  const { locks, connect } = machine.start();
  await locks.acquire('k');
  const clients = Array.from({ length: 10 }, connect);
  machine.counts.writes = 0;
  for (let call = 0; call < 1000; call++) watched(clients[call % 10].acquire('k'));
  await pass(0);
  expect([machine.counts.writes, machine.watches.size]).toEqual([1, 1]);
  expect(await locks.inspect('k')).toMatchObject({ waiting: 1000 });
});

test('waiting processes do not write, and a release wakes only the one that it admits', async ({ path }) => {
  const machine = fakeMachine(path);
  const held = await machine.start().locks.acquire('k');
  const waiters = Array.from({ length: 20 }, () => watched(machine.start().locks.acquire('k')));
  await pass(0);
  Object.assign(machine.counts, { writes: 0, notifications: 0 });
  await pass(2000);
  await held.release();
  await pass(0);
  expect(waiters.filter(({ outcome }) => outcome)).toEqual([waiters[0]]);
  expect(machine.counts).toMatchObject({ writes: 1, notifications: 1 });
});

test('a holder reads the queue that formed during its wait before its release, which others wait for', async ({
  path,
}) => {
  const machine = fakeMachine(path);
  const [first, second] = [machine.start().locks, machine.start().locks];
  const held = await first.acquire('k');
  const waiting = second.acquire('k');
  await pass(0);
  const behind = Array.from({ length: 100 }, () => watched(first.acquire('k')));
  await held.release();
  const lease = await waiting;
  await pass(1);
  machine.counts.rowsRead = 0;
  await lease.release();
  expect(machine.counts.rowsRead).toBeLessThan(behind.length / 4);
  await pass(0);
  expect(behind.filter(({ outcome }) => outcome)).toEqual([behind[0]]);
});

test('an expiry that twenty processes wait for takes one write', async ({ path }) => {
  const machine = fakeMachine(path);
  await machine.start().locks.acquire('k', { ttlMs: 1000, autoRenew: false });
  const waiters = Array.from({ length: 20 }, () => watched(machine.start().locks.acquire('k')));
  await pass(990);
  machine.counts.writes = 0;
  await pass(20);
  expect(waiters[0].outcome).toMatchObject({ key: 'k' });
  expect(machine.counts.writes).toBe(1);
});

test('a waiter that can get no watcher is served all the same', async ({ path }) => {
  const machine = fakeMachine(path, { canWatch: false });
  const held = await machine.start().locks.acquire('k');
  const waiter = watched(machine.start().locks.acquire('k'));
  await pass(1);
  await held.release();
  await pass(20);
  expect(waiter.outcome).toMatchObject({ key: 'k' });
});

test('a long queue that two processes share drains in order, with reads in step with its length', async ({
  path,
}) => {
  const machine = fakeMachine(path);
  const processes = [machine.start(), machine.start()];

  async function rowsReadToDrain(length: number) {
    machine.counts.rowsRead = 0;
    const held = await processes[0].locks.acquire(`k${length}`);
    const served: number[] = [];
    const calls: Promise<unknown>[] = [];
    for (let place = 0; place < length; place++) {
      calls.push(processes[place % 2].locks.withLock(`k${length}`, () => served.push(place)));
      await pass(0);
    }
    await held.release();
    await Promise.all(calls);
    expect(served).toEqual([...calls.keys()]);
    return machine.counts.rowsRead;
  }

  expect(await rowsReadToDrain(1000)).toBeLessThan(12 * (await rowsReadToDrain(100)));
  // Ended claims do not pile up on a key that is never idle.
  expect(rowsIn(path, 'claims')).toBeLessThan(1000);
});

test('a process that missed more changes than the file remembers still sees the true queue', async ({
  path,
}) => {
  const machine = fakeMachine(path);
  const [absent, busy] = [machine.start(), machine.start()];
  await absent.locks.acquire('k', { shared: true });
  const leaving = await busy.locks.acquire('k', { shared: true });
  expect((await absent.locks.inspect('k')).holders).toHaveLength(2);
  await leaving.release();
  for (let cycle = 0; cycle < 400; cycle++) await busy.locks.withLock('k', () => {}, { shared: true });
  expect((await absent.locks.inspect('k')).holders).toHaveLength(1);
});

test('a value and a forced release reach other processes, and the reason with them', async ({ path }) => {
  const machine = fakeMachine(path);
  const [one, other] = [machine.start(), machine.start()];
  const key = 'a\0"é';
  const held = await one.locks.acquire(key);
  const waiters = [1, 2].map(() => other.locks.acquireForAny(key));
  await pass(0);
  await held.complete({ text: 'a\0b' });
  expect(await Promise.all(waiters)).toEqual(Array(2).fill({ status: 'done', value: { text: 'a\0b' } }));

  const forced = await one.locks.acquire(key);
  await other.locks.forceRelease(key);
  await pass(0);
  expect(forced.signal.reason).toMatchObject({ code: 'lease_lost', cause: 'forced' });

  const ticket = await (await one.locks.acquire(key)).detach();
  await one.locks.forceRelease(key);
  await expect(other.locks.resume(ticket)).rejects.toMatchObject({ code: 'lease_lost', cause: 'forced' });
});
