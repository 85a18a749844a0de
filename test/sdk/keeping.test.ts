import { expect } from 'vitest';
import { edge, memory } from '../../sdk/index.ts';
import { wireTo } from '../service/served.ts';
import { untilKept } from '../support/keeping.ts';
import { crowd, failsWith, NOBODY } from '../support/lock-checks.ts';
import { newId } from '../support/wire.ts';
import { test } from './service-test.ts';

test('a loop of local grants still hears a recall', async ({ address, connect, direct, key }) => {
  const locks = connect({ backend: edge(address), defaults: { keepMs: 1000 } });
  await (await untilKept(locks, key)).release();
  // A loop that starved the event loop would also starve this, until its lease wore out and it had to ask again.
  let turns = 0;
  let fence = 0;
  let longestRun = 0;
  let isOver = false;
  const waiter = direct.withLock(key, (lease) => {
    isOver = true;
    return lease.fence;
  });
  for (let run = 0, seenTurns = 0; !isOver; run++) {
    if (run === 0) setImmediate(() => turns++);
    await locks.withLock(key, (lease) => {
      if (!isOver) fence = lease.fence;
      // Each hold takes at least a millisecond, so a time slice has room for very few.
      for (const untilMs = performance.now() + 1; performance.now() < untilMs; );
    });
    longestRun = Math.max(longestRun, run);
    if (turns > seenTurns) [run, seenTurns] = [-1, turns];
  }
  expect(await waiter).toBeGreaterThan(fence);
  expect(longestRun).toBeLessThan(10);
});

test('a process that exits gives its kept key back', async ({ address, launch, direct, key }) => {
  const script = `const locks = createLocks({ backend: edge(input.address), defaults: { keepMs: 1000 } });
    const cycle = () => locks.withLock(input.key, ({ fence }) => fence);
    while ((await cycle()) + 1 !== (await cycle()));`;
  const child = launch(script, { address, key });
  expect([await child.exited, child.stderr()]).toEqual([0, '']);
  expect(await crowd(direct, key)).toEqual(NOBODY);
});

test('a watch shows the fence of a local holder that stays', async ({ address, connect, direct, key }) => {
  const watch = direct.watch(key);
  await watch.next();
  const lease = await untilKept(connect({ backend: edge(address) }), key);
  for await (const { holders } of watch) if (holders[0]?.fence === lease.fence) break;
  expect(await direct.tryAcquire(key)).toBeNull();
});

test('keepMs is checked, and ignored where it cannot work', async ({ address, connect, key }) => {
  for (const backend of [memory(), edge({ ...address, transport: 'http' })]) {
    const locks = connect({ backend, defaults: { keepMs: 1000 } });
    await failsWith(locks.acquire(key, { keepMs: 1001 }), 'invalid', 'keepMs must be');
    for (let at = 0; at < 3; at++) await locks.withLock(key, () => {});
    const resumed = await locks.resume((await locks.acquire(key)).detach());
    expect(await resumed.release()).toBe(true);
  }
});

test('on the wire, only a socket can keep, and a silent keeper is waited for briefly', async ({
  service,
  key,
}) => {
  const wire = wireTo(service);
  expect(await wire.post('acquire-for-me', { key, keepMs: 1000 })).toMatchObject({ status: 'invalid' });
  const socket = await wire.open(key);
  const id = newId();
  expect(await socket.ask('acquire-for-me', { keepMs: 199 })).toMatchObject({ status: 'invalid' });
  const { fence, lastFence } = await socket.ask('acquire-for-me', { id, keepMs: 1000, ttlMs: 600_000 });
  expect(lastFence).toBeGreaterThan(fence);
  expect(await socket.ask('release', { id, keep: true, done: true })).toMatchObject({ status: 'invalid' });

  expect((await wire.status(key)).holders).toMatchObject([{ fence }]);
  expect(await socket.next()).toEqual({ status: 'recall', id, stop: true });
  expect(await socket.ask('release', { id, keep: true, fence: fence + 1 })).toMatchObject({
    status: 'renewed',
    kept: true,
    fence: fence + 1,
  });
  await socket.close();
});
