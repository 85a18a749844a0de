import { expect, test } from 'vitest';
import { mostWithin, shareUsed } from '../../bench/workloads/throttle.ts';

const bursts = (...starts) => starts.flatMap((atMs) => [atMs, atMs + 1, atMs + 2]);
const terms = { rate: 3, perMs: 100 };

test('the busiest window is found wherever it starts', () => {
  expect(mostWithin(bursts(0, 100, 200), 100)).toBe(3);
  expect(mostWithin(bursts(0, 190, 200), 100)).toBe(6);
});

test('the share of a rate does not depend on where a burst is cut', () => {
  expect(shareUsed(bursts(0, 100, 200), terms)).toBe(1);
  expect(shareUsed(bursts(0, 100, 200).slice(2, -2), terms)).toBe(1);
  expect(shareUsed(bursts(0, 125, 250), terms)).toBe(0.8);
  expect(() => shareUsed(bursts(0), terms)).toThrow('Too few');
});
