import { expect, test } from 'vitest';
import { Roster } from '../../src/leasing/roster.ts';

test('any item can be removed, and removing it again changes nothing', () => {
  const roster = new Roster();
  const [first, , middle, , last] = ['a', 'b', 'c', 'd', 'e'].map((item) => roster.add(item));
  for (const remove of [middle, first, last, middle, first, last]) remove();
  roster.add('f');
  expect([[...roster], roster.size]).toEqual([['b', 'd', 'f'], 3]);
});

test('an iteration skips what is removed or added on the way', () => {
  const roster = new Roster();
  const removes = ['a', 'b', 'c'].map((item) => roster.add(item));
  const visited = [];
  for (const item of roster) {
    visited.push(item);
    for (const remove of removes.slice(0, 2)) remove();
    roster.add('late');
  }
  expect(visited).toEqual(['a', 'c']);
});
