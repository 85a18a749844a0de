// `memory()` only reserves a key that nobody else asks about. `testBackend()` has the same keys, and runs every request
// through the rules. Nobody must be able to tell the two apart.
import * as fc from 'fast-check';
import { afterEach, expect, test, vi } from 'vitest';
import { createLocks, memory } from '../../sdk/index.ts';
import { testBackend } from '../../sdk/testing.ts';
import { advance } from './clock-test.ts';

const key = fc.constantFrom('a', 'b');
const index = fc.nat(2);
const options = fc.record(
  {
    ttlMs: fc.constantFrom(200, 1000),
    waitMs: fc.constantFrom(0, 333),
    limit: fc.constantFrom(1, 2),
    graceMs: fc.constant(50),
    minHoldMs: fc.constant(150),
    autoRenew: fc.boolean(),
    owner: fc.constant('me'),
  },
  { requiredKeys: ['ttlMs', 'waitMs'] },
);
const action = fc.oneof(
  { weight: 3, arbitrary: fc.tuple(fc.constantFrom('acquire', 'acquireForAny'), key, options) },
  { weight: 3, arbitrary: fc.tuple(fc.constantFrom('release', 'complete', 'renew', 'hand over'), index) },
  { weight: 2, arbitrary: fc.tuple(fc.constantFrom('inspect', 'forceRelease', 'watch', 'pause key'), key) },
  { weight: 2, arbitrary: fc.tuple(fc.constantFrom('wait', 'block'), fc.constantFrom(7, 131, 1103)) },
);

afterEach(() => {
  vi.restoreAllMocks();
  vi.useRealTimers();
});

/** Returns all that the callers saw, action by action. */
async function play(backend, actions) {
  vi.restoreAllMocks();
  vi.useRealTimers();
  vi.useFakeTimers({ now: 1_000_000 });
  // The clock runs on while the event loop is blocked, and timers do not.
  let blockedMs = 0;
  const now = performance.now.bind(performance);
  vi.spyOn(performance, 'now').mockImplementation(() => now() + blockedMs);

  const locks = createLocks({ backend });
  const leases = [];
  const outcomes = [];
  const seen = [];
  const hold = (lease) => leases.unshift(lease) && lease.fence;
  const calls = {
    acquire: (name, terms) => locks.acquire(name, terms).then(hold),
    acquireForAny: (name, terms) =>
      locks.acquireForAny(name, terms).then((got) => got.value ?? hold(got.lease)),
    release: (at) => leases[at]?.release(),
    complete: (at) => leases[at]?.complete('result'),
    renew: (at) => leases[at]?.renew({ ttlMs: 500 }),
    'hand over': (at) => leases[at] && locks.resume(leases[at].detach()).then(hold),
    inspect: (name) => locks.inspect(name),
    forceRelease: (name) => locks.forceRelease(name),
    'pause key': (name) => locks.setLimit(name, 0, { forMs: 250 }),
    async watch(name) {
      for await (const { holders } of locks.watch(name)) outcomes.push(holders.map(({ fence }) => fence));
    },
    block(ms) {
      blockedMs += ms;
    },
    wait() {},
  };

  for (const [at, [name, ...args]] of actions.entries()) {
    (async () => calls[name](...args))().then(
      (value) => outcomes.push([at, value]),
      (error) => outcomes.push([at, error.code]),
    );
    await advance(name === 'wait' ? args[0] : 0);
    seen.push(outcomes.splice(0).map(JSON.stringify).sort());
  }
  seen.push(leases.map(({ signal }) => signal.reason?.cause));
  await locks.close();
  return seen;
}

test('a key that was only reserved behaves like one that the rules granted', async () => {
  const property = fc.asyncProperty(fc.array(action, { minLength: 3, maxLength: 12 }), async (actions) => {
    expect(await play(memory(), actions)).toEqual(await play(testBackend(), actions));
  });
  await fc.assert(property, { seed: 2718, numRuns: 1500 });
});
