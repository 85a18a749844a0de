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
