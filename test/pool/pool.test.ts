import { afterEach, describe, expect, test, vi } from 'vitest';
import { createPool } from '../../sdk/pool.ts';

/** A pool of the numbers 1, 2, 3 and so on. */
function numbers(options = {}) {
  let made = 0;
  const destroyed = [];
  const pool = createPool({ create: () => ++made, destroy: (n) => destroyed.push(n), max: 1, ...options });
  return { pool, destroyed };
}

const fail = () => {
  throw new Error('broken');
};
const settle = () => new Promise(setImmediate);

afterEach(() => vi.useRealTimers());

describe('lending', () => {
  test('objects are made on demand, up to max, and used again', async () => {
    const { pool } = numbers({ max: 2 });
    expect(await pool.use((n) => n)).toBe(1);
    const [first, second] = await Promise.all([pool.acquire(), pool.acquire()]);
    const third = pool.acquire();
    expect([first.value, second.value].sort()).toEqual([1, 2]);
    expect(pool.stats).toEqual({ size: 2, idle: 0, inUse: 2, waiting: 1 });
    const returned = second.value;
    await second.release();
    expect((await third).value).toBe(returned);
  });

  test('waiters are served in order, and a newcomer does not pass them', async () => {
    const { pool } = numbers();
    const served = [];
    const loan = await pool.acquire();
    const waiters = ['a', 'b', 'c'].map((name) => pool.use(() => served.push(name)));
    await Promise.all([loan.release(), pool.use(() => served.push('late')), ...waiters]);
    expect(served).toEqual(['a', 'b', 'c', 'late']);
  });

  test('a returned loan is dead, and cannot touch the next borrower', async () => {
    const { pool, destroyed } = numbers();
    const old = await pool.acquire();
    void old[Symbol.asyncDispose]();
    expect(() => old.value).toThrow('This loan has ended');
    await pool.acquire();
    await Promise.all([old.release(), old.discard()]);
    expect(pool.stats).toEqual({ size: 1, idle: 0, inUse: 1, waiting: 0 });
    expect(destroyed).toEqual([]);
  });

  test('use takes the object back when the work throws, and lets the work discard it', async () => {
    const { pool, destroyed } = numbers();
    await expect(pool.use(fail)).rejects.toThrow('broken');
    await pool.use((_, loan) => void loan.discard());
    expect(destroyed).toEqual([1]);
    expect(await pool.use((n) => n)).toBe(2);
  });

  test('undefined is an object like any other', async () => {
    const create = vi.fn();
    const pool = createPool({ create, max: 1 });
    await pool.use(() => {});
    await pool.use(() => {});
    expect(create).toHaveBeenCalledOnce();
  });
});

describe('hooks', () => {
  test.each([
    ['verify', () => false],
    ['verify', fail],
    ['reset', async () => false],
    ['reset', async () => fail()],
  ])('an object that fails %s is destroyed and replaced', async (name, hook) => {
    const { pool, destroyed } = numbers({ [name]: hook });
    await pool.use(() => {});
    expect((await pool.acquire()).value).toBe(2);
    expect(destroyed).toEqual([1]);
  });

  test('a failed create fails its own caller only', async () => {
    const { pool } = numbers({ create: vi.fn(() => 'fine').mockImplementationOnce(fail) });
    const [first, second] = [pool.acquire(), pool.acquire()];
    await expect(first).rejects.toThrow('broken');
    expect((await second).value).toBe('fine');
  });

  test('an evicted object counts against max until it is destroyed', async () => {
    const destroying = Promise.withResolvers();
    const destroy = vi.fn(() => destroying.promise);
    const { pool } = numbers({ idleMs: 1, destroy });
    await pool.use(() => {});
    await expect.poll(() => destroy).toHaveBeenCalled();
    const next = pool.acquire();
    await settle();
    expect(pool.stats).toEqual({ size: 1, idle: 0, inUse: 0, waiting: 1 });
    destroying.resolve();
    expect((await next).value).toBe(2);
  });
});

describe('time', () => {
  test('a wait ends at waitMs, even if create hangs, and the late object is kept', async () => {
    vi.useFakeTimers();
    const creating = Promise.withResolvers();
    const { pool } = numbers({ waitMs: 500, create: () => creating.promise });
    const outcomes = Promise.allSettled([pool.acquire(), pool.acquire()]);
    await vi.advanceTimersByTimeAsync(499);
    expect(pool.stats.waiting).toBe(2);
    await vi.advanceTimersByTimeAsync(1);
    expect((await outcomes).map(({ reason }) => reason.code)).toEqual(['timeout', 'timeout']);
    creating.resolve('late');
    expect(await pool.use((value) => value)).toBe('late');
  });

  test('waitMs: 0 waits for create, but never for another loan', async () => {
    const { pool } = numbers({ waitMs: 0, create: settle });
    await pool.acquire();
    await expect(pool.acquire()).rejects.toMatchObject({ code: 'timeout' });
  });

  test('waitMs: Infinity outlasts what one timer can count', async () => {
    vi.useFakeTimers();
    const { pool } = numbers({ waitMs: Infinity });
    const loan = await pool.acquire();
    const next = pool.acquire();
    await vi.advanceTimersByTimeAsync(2 ** 32);
    await loan.release();
    expect((await next).value).toBe(1);
  });

  test("an aborted wait rejects with the signal's reason, and an abort after it ends nothing", async () => {
    const { pool } = numbers();
    const controller = new AbortController();
    const loan = await pool.acquire(controller);
    const waiter = pool.acquire(controller);
    controller.abort('enough');
    await expect(waiter).rejects.toBe('enough');
    await expect(pool.acquire(controller)).rejects.toBe('enough');
    expect([loan.value, loan.signal.aborted, pool.stats.waiting]).toEqual([1, false, 0]);
  });

  test('under light load the surplus is destroyed after idleMs', async () => {
    vi.useFakeTimers();
    const { pool, destroyed } = numbers({ max: 3, idleMs: 1000 });
    for (const loan of await Promise.all([pool.acquire(), pool.acquire(), pool.acquire()]))
      await loan.release();
    await vi.advanceTimersByTimeAsync(999);
    await pool.use(() => {});
    expect(destroyed).toEqual([]);
    await vi.advanceTimersByTimeAsync(1);
    expect(destroyed).toEqual([1, 2]);
    await vi.advanceTimersByTimeAsync(999);
    expect(destroyed).toEqual([1, 2, 3]);
    expect(vi.getTimerCount()).toBe(0);
  });
});

test('close rejects the waiters, waits for the loans, and destroys everything', async () => {
  const { pool, destroyed } = numbers();
  const loan = await pool.acquire();
  const waiter = pool.acquire();
  const closed = vi.fn();
  const closing = pool.close().then(closed);
  await expect(waiter).rejects.toMatchObject({ code: 'closed' });
  await expect(pool.acquire()).rejects.toMatchObject({ code: 'closed' });
  await settle();
  expect([closed.mock.calls, destroyed]).toEqual([[], []]);
  await Promise.all([loan.release(), closing, pool.close()]);
  expect(destroyed).toEqual([1]);
});

test.each([
  [{ max: 0 }, 'max must be a whole number'],
  [{ max: undefined }, 'max is required'],
  [{ create: {} }, 'create must be a function'],
  [{ idleMs: Number.NaN }, 'idleMs must be a number of milliseconds'],
  [{ waitMs: '5s' }, 'waitMs must be a number of milliseconds'],
  [{ validate: () => true }, 'unknown field "validate"'],
  [{ guard: { locks: {}, key: 'db', limit: 2 } }, 'guard.locks must be the result of createLocks()'],
  [{ guard: { locks: { acquire() {} }, key: 'db' } }, 'guard.limit is required'],
])('%o is refused by name', (options, message) => {
  expect(() => numbers(options)).toThrow(
    expect.objectContaining({ code: 'invalid', message: expect.stringContaining(message) }),
  );
});

test.each([
  ['an unknown option', (pool) => pool.acquire({ waitMs: 0 }), 'unknown field "waitMs"'],
  ['a bare signal', (pool) => pool.acquire(new AbortController().signal), 'must be { signal }'],
  ['a controller', (pool) => pool.use(fail, { signal: new AbortController() }), 'must be an AbortSignal'],
  ['a number', (pool) => pool.acquire(100), 'options must be a plain object'],
  ['no work', (pool) => pool.use(), 'work must be a function'],
])('a call with %s is refused before it takes anything', async (_, call, message) => {
  const { pool } = numbers();
  await expect(call(pool)).rejects.toMatchObject({
    code: 'invalid',
    message: expect.stringContaining(message),
  });
  expect(pool.stats).toEqual({ size: 0, idle: 0, inUse: 0, waiting: 0 });
  expect((await pool.acquire(null)).value).toBe(1);
});

test('a generator is refused as work, since its body would run after the loan', async () => {
  const pool = createPool({ create: () => ({}), max: 1 });
  await expect(pool.use(async function* () {})).rejects.toMatchObject({
    code: 'invalid',
    message: expect.stringContaining('acquire()'),
  });
  expect(pool.stats).toMatchObject({ idle: 1, inUse: 0 });
});
