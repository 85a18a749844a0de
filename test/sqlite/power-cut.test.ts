import { expect } from 'vitest';
import { fakeMachine, pass } from './fake-machine.ts';
import { test } from './file-test.ts';

test('a grant with minHoldMs and a detach wait for the disk, and a plain cycle does not', async ({
  path,
}) => {
  const { start, counts } = fakeMachine(path);
  const { locks } = start();
  const plain = () => locks.withLock('plain', () => locks.inspect('plain'));
  await plain();
  expect(counts.syncs).toBe(0);
  const lease = await locks.acquire('cron', { minHoldMs: 60_000 });
  expect(counts.syncs).toBe(1);
  await lease.release();
  (await locks.acquire('handed')).detach();
  await pass(0);
  expect(counts.syncs).toBe(2);
  await plain();
  expect(await locks.tryAcquire('handed')).toBe(null);
  expect(counts.syncs).toBe(2);
});

test("a grant with minHoldMs from another process's write is synced before it is heard of", async ({
  path,
}) => {
  const { start, counts } = fakeMachine(path);
  const held = await start().locks.acquire('k');
  const { locks } = start();
  const syncsAtGrant = locks.acquire('k', { minHoldMs: 60_000 }).then(() => counts.syncs);
  await pass(0);
  counts.syncs = 0;
  await held.release();
  await pass(0);
  expect(await syncsAtGrant).toBe(1);
  await locks.withLock('plain', () => {});
  expect(counts.syncs).toBe(1);
});
