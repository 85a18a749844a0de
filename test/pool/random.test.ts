import * as fc from 'fast-check';
import { afterEach, expect, test, vi } from 'vitest';
import { createLocks, memory } from '../../sdk/index.ts';
import { createPool } from '../../sdk/pool.ts';

const ms = fc.nat(20);
const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

const caller = fc.record({
  startMs: fc.nat(100),
  abortMs: fc.option(ms, { freq: 2 }),
  holdMs: ms,
  endings: fc.array(fc.constantFrom('release', 'discard'), { minLength: 1, maxLength: 3 }),
});

const scenario = fc.record({
  max: fc.integer({ min: 1, max: 4 }),
  limit: fc.option(fc.integer({ min: 1, max: 4 }), { freq: 2 }),
  idleMs: fc.constantFrom(undefined, 0, 5, 30),
  waitMs: fc.constantFrom(undefined, 0, 25),
  closeMs: fc.option(fc.nat(150), { freq: 2 }),
  callers: fc.array(caller, { minLength: 1, maxLength: 30, size: 'max' }),
  hookRuns: fc.array(fc.tuple(fc.option(ms, { freq: 3 }), fc.constantFrom(true, true, false, 'throw')), {
    maxLength: 100,
    size: 'max',
  }),
});

async function play({ max, limit, idleMs, waitMs, closeMs, callers, hookRuns }) {
  // The pool swallows what hooks throw, so they cannot assert.
  const faults = [];
  const objects = new Set();
  let runs = [...hookRuns];

  /** Takes as long as the scenario says, and ends as it says. */
  function runHook(ended) {
    const [delayMs, outcome] = runs.shift() ?? [null, true];
    const end = () => {
      ended(outcome);
      if (outcome === 'throw') throw new Error('hook');
      return outcome;
    };
    return delayMs === null ? end() : sleep(delayMs).then(end);
  }

  function claim(object, user) {
    if (object.user || !objects.has(object))
      faults.push(`${user} got an object of ${object.user ?? 'nobody'}`);
    if (object.spoilt && user !== 'destroy') faults.push(`${user} got an object that had failed`);
    object.user = user;
  }

  const check = (name) => (object) => {
    claim(object, name);
    return runHook((outcome) => Object.assign(object, { user: undefined, spoilt: outcome !== true }));
  };

  const locks = createLocks({ backend: memory() });
  const pool = createPool({
    max,
    idleMs,
    waitMs,
    guard: limit === null ? undefined : { locks, key: 'objects', limit },
    verify: check('verify'),
    reset: check('reset'),
    async create() {
      const object = {};
      if (objects.add(object).size > max) faults.push('more objects than max');
      await runHook((outcome) => outcome === 'throw' && objects.delete(object));
      return object;
    },
    destroy(object) {
      claim(object, 'destroy');
      return runHook(() => objects.delete(object));
    },
  });
  const capacity = Math.min(max, limit ?? max);

  async function call({ startMs, abortMs, holdMs, endings }) {
    await sleep(startMs);
    const controller = new AbortController();
    if (abortMs !== null) setTimeout(() => controller.abort(new Error('abort')), abortMs);
    const loan = await pool.acquire(controller).catch((error) => {
      expect(error.code ?? error.message).toMatch(/^(hook|abort|timeout|closed)$/);
    });
    if (!loan) return;
    claim(loan.value, 'a caller');
    expect([...objects].filter(({ user }) => user === 'a caller').length).toBeLessThanOrEqual(capacity);
    await sleep(holdMs);
    Object.assign(loan.value, { user: undefined, spoilt: endings[0] === 'discard' });
    for (const ending of endings) {
      void loan[ending]();
      await sleep(holdMs);
    }
  }

  await Promise.all(callers.map(call).concat(closeMs === null ? [] : sleep(closeMs).then(pool.close)));
  await sleep(1000);
  expect(pool.stats).toEqual({ size: objects.size, idle: objects.size, inUse: 0, waiting: 0 });
  expect((await locks.inspect('objects')).holders).toEqual([]);
  if (closeMs === null) {
    runs = [];
    const loans = await Promise.all(Array.from({ length: capacity }, () => pool.acquire()));
    await Promise.all(loans.map((loan) => loan.release()));
  }
  await Promise.all([pool.close(), locks.close()]);
  expect({ faults, left: objects.size }).toEqual({ faults: [], left: 0 });
}

afterEach(() => vi.useRealTimers());

test('whatever hooks and callers do, no place is lost and no object is lent twice', async () => {
  vi.useFakeTimers();
  const property = fc.asyncProperty(scenario, async (given) => {
    const playing = play(given).then(() => 'over');
    const stuck = vi.advanceTimersByTimeAsync(10_000).then(() => 'stuck');
    expect((await Promise.all([Promise.race([playing, stuck]), stuck]))[0]).toBe('over');
  });
  await fc.assert(property, { seed: 7531, numRuns: 500 });
});
