import { expect, test } from 'vitest';
import { runSeed } from './run-seed.ts';
import { describeFailure, Totals } from './totals.ts';
import { FAULT_RATES, MILD_FAULT_RATES } from './world/faults.ts';

const SEEDS = 500;

/** Seeds that never reach these would pass and prove little. */
const MUST_OCCUR = {
  fault: Object.keys({ ...FAULT_RATES, ...MILD_FAULT_RATES }),
  layout: ['single', 'failover', 'quorum', 'no faults', 'no outage', 'crowd'],
  client: ['auto', 'websocket', 'http', 'in a Worker'],
  call: [
    'acquire',
    'try',
    'any',
    'all',
    'withLock',
    'singleflight',
    'inspect',
    'forceRelease',
    'close',
    'acquire-all by hand',
    ...['once', 'forget', 'throttle', 'settle', 'setLimit'],
  ],
  crowd: ['alone', 'together', 'in the old order', 'through the router', 'a gate was used'],
  once: ['stored', 'stored after its lease', 'forgotten', 'ran', 'replayed', 'ran again', 'mismatch'],
  rate: ['spent', 'spent under a cap', 'taken back'],
  caller: ['held together'],
  event: ['down', 'up', 'fallback', 'failsafe', 'lost'],
  object: ['woke from hibernation', 'stale instance stopped by a write', 'reported to the board'],
  key: [
    'granted',
    'released',
    'expired',
    'forced',
    'grace began',
    'kept by minHoldMs',
    'wait taken over',
    'kept',
    'request parked',
    'passed by a head start',
    'admitted under a cap',
    'held back by a cap',
  ],
  keeper: ['granted locally', 'granted in the last batch'],
  outcome: [
    ...['global', 'shard', 'process', 'none'].map((scope) => `lease of scope ${scope}`),
    ...['timeout', 'queue_full', 'unavailable', 'lease_lost', 'closed', 'aborted', 'work failed'],
    ...['null', 'done', 'result', 'stale', 'resumed', 'release gave true', 'release gave false'],
  ],
};

test(`the guarantees hold through ${SEEDS} storms, which bring every fault and every outcome`, async () => {
  const totals = new Totals();
  for (let seed = 1; seed <= SEEDS; seed++) {
    const run = await runSeed(seed);
    if (run.failure) expect.fail(describeFailure(await runSeed(seed, true), 60));
    totals.add(run);
  }
  const names = Object.entries(MUST_OCCUR).flatMap(([group, each]) =>
    each.map((name) => `${group}: ${name}`),
  );
  expect(names.filter((name) => !totals.tally.has(name))).toEqual([]);
}, 300_000);

test('a seed replays to the same trace, and tracing changes nothing', async () => {
  const traces = new Set();
  for (let seed = 1; seed <= 12; seed++) {
    const first = await runSeed(seed, true);
    expect((await runSeed(seed)).tally).toEqual(first.tally);
    expect((await runSeed(seed, true)).trace).toEqual(first.trace);
    traces.add(first.trace.join('\n'));
  }
  expect(traces.size).toBe(12);
});
