import { expect, test } from 'vitest';
import { fairness, median, percentile, spread } from '../../bench/statistics.ts';
import { summarise } from '../../bench/workloads/cycles.ts';

const cycle = (askedMs, grantedMs) => ({ keys: ['key'], askedMs, grantedMs, leftMs: grantedMs + 1 });

test('a percentile is an observed value, found by numeric rank', () => {
  const values = Array.from({ length: 200 }, (_, index) => 200 - index);
  expect([0, 50, 99, 100].map((percent) => percentile(values, percent))).toEqual([1, 100, 198, 200]);
  expect(percentile([9, 10], 99)).toBe(10);
});

test('the median of an even count lies between the middle two', () => {
  expect(median([100, 9, 11, 1])).toBe(10);
  expect(spread([30, 4, 200])).toEqual({ median: 30, min: 4, max: 200 });
});

test('no samples give an error, not a figure', () => {
  expect(() => median([])).toThrow('nothing to summarise');
});

test('fairness is 1 for equal shares, and 1/n when one has everything', () => {
  expect(fairness([5, 5, 5, 5])).toBe(1);
  expect(fairness([20, 0, 0, 0])).toBe(0.25);
});

test('a starved caller shows in the waits but not in the throughput, and the lead-in in neither', () => {
  const lucky = [cycle(-9000, 500), cycle(1090, 1100), cycle(1290, 1300), cycle(1490, 1500)];
  const starved = [cycle(0, 2500)];
  expect(summarise([lucky, starved], 1, { fromMs: 1000, untilMs: 2000 })).toEqual({
    cyclesPerSecond: 3,
    medianWaitMs: 10,
    p99WaitMs: 2500,
    fairness: 0.5,
  });
});
