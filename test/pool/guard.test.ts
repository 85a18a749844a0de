import { expect, test, vi } from 'vitest';
import { createLocks, memory } from '../../sdk/index.ts';
import { createPool } from '../../sdk/pool.ts';

function guarded(options = {}) {
  const locks = createLocks({ backend: memory() });
  const guard = { locks, key: 'db', limit: 1 };
  return { locks, guard, pool: createPool({ create: () => ({}), max: 2, guard, ...options }) };
}

test('a loan whose lease is lost can tell, and still comes back', async () => {
  const { locks, pool } = guarded();
  const loan = await pool.acquire();
  expect(loan.signal.aborted).toBe(false);
  await locks.forceRelease('db');
  await expect.poll(() => loan.signal.reason).toMatchObject({ code: 'lease_lost' });
  await loan.release();
  expect(pool.stats).toEqual({ size: 1, idle: 1, inUse: 0, waiting: 0 });
});

test("use rejects if the lease was lost during the work, but the work's own error wins", async () => {
  const { locks, pool } = guarded();
  const lose = async (_, loan) => {
    await locks.forceRelease('db');
    await expect.poll(() => loan.signal.aborted).toBe(true);
  };
  await expect(pool.use(lose)).rejects.toMatchObject({ code: 'lease_lost' });
  const loseAndThrow = (value, loan) => lose(value, loan).then(() => Promise.reject('own'));
  await expect(pool.use(loseAndThrow)).rejects.toBe('own');
});

test('an object is not lent on a lease that was lost while it was being made', async () => {
  const { locks, pool } = guarded({
    create: () => locks.forceRelease('db').then(() => new Promise(setImmediate)),
  });
  await expect(pool.acquire()).rejects.toMatchObject({ code: 'lease_lost' });
  await expect.poll(() => pool.stats).toEqual({ size: 1, idle: 1, inUse: 0, waiting: 0 });
});

test('nothing is made for a caller whom the guard turns away', async () => {
  const create = vi.fn();
  const { locks, pool } = guarded({ create, waitMs: 0 });
  await locks.acquire('db');
  await expect(pool.acquire()).rejects.toMatchObject({ code: 'timeout' });
  expect(create).not.toHaveBeenCalled();
});

test('with idleMs: 0 an object is gone before its share goes to another pool', async () => {
  const events = [];
  const { guard, pool } = guarded({
    idleMs: 0,
    destroy: () => new Promise(setImmediate).then(() => events.push('destroyed')),
  });
  const other = createPool({ create: () => events.push('created'), max: 1, guard });
  const loan = await pool.acquire();
  await Promise.all([other.acquire(), loan.release()]);
  expect(events).toEqual(['destroyed', 'created']);
});

test.for(['release', 'discard'])(
  'closing the client keeps the share of a lent object until its %s has finished',
  async (ending) => {
    const backend = memory();
    const [locks, rival] = [createLocks({ backend }), createLocks({ backend })];
    const isFree = async () => (await rival.inspect('db')).holders.length === 0;
    const freeDuringHook = [];
    const hook = async () => freeDuringHook.push(await isFree());
    const guard = { locks, key: 'db', limit: 1 };
    const pool = createPool({ create: () => ({}), reset: hook, destroy: hook, max: 1, guard });
    const loan = await pool.acquire();
    const onClosed = vi.fn();
    const closing = locks.close().then(onClosed);
    await new Promise(setImmediate);
    expect(loan.signal.reason).toMatchObject({ code: 'closed' });
    expect([await isFree(), onClosed.mock.calls]).toEqual([false, []]);

    await loan[ending]();
    await closing;
    expect([freeDuringHook, await isFree()]).toEqual([[false], true]);
    await expect(pool.acquire()).rejects.toMatchObject({ code: 'closed' });
  },
);

test('work that ends after the client began to close was guarded, so use gives its result', async () => {
  const { locks, pool } = guarded();
  let closing: Promise<void>;
  const work = async () => {
    closing = locks.close();
    await new Promise(setImmediate);
    return 'done';
  };
  expect(await pool.use(work)).toBe('done');
  await closing;
});

test('closing the client waits for an object that is being made, and lends it to nobody', async () => {
  const [started, made] = [Promise.withResolvers(), Promise.withResolvers()];
  const { locks, pool } = guarded({ create: () => started.resolve() ?? made.promise });
  const refused = pool.acquire().catch(({ code }) => code);
  await started.promise;
  const onClosed = vi.fn();
  const closing = locks.close().then(onClosed);
  await new Promise(setImmediate);
  expect(onClosed).not.toHaveBeenCalled();
  made.resolve({});
  await closing;
  expect(await refused).toBe('closed');
});

test('with reentrant, two loans of one caller take two shares', async () => {
  const locks = createLocks({ backend: memory(), reentrant: true });
  const pool = createPool({ create: () => ({}), max: 2, guard: { locks, key: 'db', limit: 2 } });
  const { holders } = await pool.use(() => pool.use(() => locks.inspect('db')));
  expect(holders).toHaveLength(2);
});
