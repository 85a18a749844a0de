/** The calls and options of the SDK's reference, on each backend that it is given. */
import assert from 'node:assert/strict';
import { once } from 'node:events';
import {
  type Backend,
  type CloseOptions,
  createLocks,
  type KeyStatus,
  type Lease,
  type Locks,
  type WatchOptions,
} from 'herdlock';

async function lossOf({ signal }: Lease): Promise<string> {
  // A held lease does not keep Node alive.
  const alive = setInterval(() => {}, 1000);
  if (!signal.aborted) await once(signal, 'abort');
  clearInterval(alive);
  return signal.reason.code;
}

async function untilWaiting(locks: Locks, key: string) {
  while ((await locks.inspect(key)).waiting === 0) await new Promise((resolve) => setTimeout(resolve, 5));
}

async function useRefusals(locks: Locks, other: Locks) {
  await using lease = await locks.acquire('busy');
  await assert.rejects(other.acquire('busy', { waitMs: 20 }), { code: 'timeout' });
  await assert.rejects(other.acquire('busy', { maxQueue: 0 }), { code: 'queue_full' });
  assert.equal(await other.tryAcquire('busy', { waitMs: 20 }), null);
  assert.equal(await other.singleflight('busy', () => 'new', { waitMs: 0, stale: () => 'old' }), 'old');
  await assert.rejects(other.acquire('busy', { wait: 1 } as never), { code: 'invalid', message: /wait/ });

  const giveUp = new AbortController();
  const refused = assert.rejects(other.acquire('busy', { signal: giveUp.signal }), /not needed/);
  await untilWaiting(locks, 'busy');
  giveUp.abort(new Error('not needed'));
  await refused;
  assert.deepEqual(
    [await lease.release(), await lease.release(), lease.signal.aborted],
    [true, false, false],
  );
}

async function useLosses(locks: Locks, other: Locks) {
  await assert.rejects(locks.withLock('hung', lossOf, { maxHoldMs: 20 }), { code: 'lease_lost' });
  const lease = await locks.acquire('forced');
  assert.equal(await other.forceRelease('forced'), 1);
  await assert.rejects(lease.renew(), { code: 'lease_lost' });
  assert.deepEqual([await lossOf(lease), await lease.release()], ['lease_lost', false]);
}

async function useKeeping(locks: Locks, other: Locks) {
  let last = 0;
  for (const client of [locks, locks, locks, locks, other, locks]) {
    const fence = await client.withLock('ledger', (lease) => lease.fence ?? 0, { keepMs: 1000 });
    assert.ok(fence > last);
    last = fence;
  }
}

async function useNesting(locks: Locks) {
  await locks.withLock('invoice', async ({ fence }) => {
    assert.equal(await locks.withLock('invoice', (inner) => inner.fence), fence);
  });
  const upgrade = () => locks.withLock('invoice', () => {});
  await assert.rejects(locks.withLock('invoice', upgrade, { shared: true }), { code: 'invalid' });
}

async function useSharing(locks: Locks, other: Locks) {
  const load = (client: Locks, work: () => Promise<{ id: number; createdAt: Date }>) =>
    client.singleflight('user:7', work, {
      share: {
        encode: (row) => ({ ...row, createdAt: row.createdAt.getTime() }),
        decode: (json) => ({ ...json, createdAt: new Date(json.createdAt) }),
      },
    });
  let second: Promise<unknown> | undefined;
  const first = await load(locks, async () => {
    second = load(other, async () => assert.fail('The work ran twice.'));
    await untilWaiting(locks, 'user:7');
    return { id: 7, createdAt: new Date(1000) };
  });
  assert.deepEqual(await second, first);
}

async function useWatch(locks: Locks, other: Locks) {
  const options: WatchOptions = { signal: new AbortController().signal };
  const statuses: AsyncIterable<KeyStatus> = locks.watch('leader', options);
  let lease: Lease | undefined;
  for await (const { holders } of statuses) {
    lease ??= await other.acquire('leader', { owner: 'first' });
    if (holders[0]?.owner === 'first') break;
  }
  assert.equal(await lease?.release(), true);
}

async function useClosing(locks: Locks, other: Locks) {
  const options: CloseOptions = { drainMs: 60_000 };
  const draining = await locks.acquire('job');
  const closing = locks.close(options);
  await assert.rejects(locks.acquire('late'), { code: 'closed' });
  assert.equal(await draining.release(), true);
  await closing;

  const left = await other.acquire('job');
  await other.close();
  assert.equal(left.signal.reason.code, 'closed');
}

export async function useClient(backend: Backend, prefix: string) {
  const locks = createLocks({ backend, prefix, reentrant: true });
  const other = createLocks({ backend, prefix });
  for (const use of [useRefusals, useLosses, useKeeping, useNesting, useSharing, useWatch, useClosing]) {
    await use(locks, other);
  }
}
