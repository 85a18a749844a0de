import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { logName, readRows, writeCommand, writeEntry } from '../../sdk/backends/log/format.ts';
import { Replica } from '../../sdk/backends/log/replica.ts';
import * as limits from '../../src/protocol/limits.ts';
import { outcomeOf, randomLog } from './random-log.ts';

const recorded = readFileSync(new URL('format-1.txt', import.meta.url), 'utf8').split(/\r?\n/);
const isSnapshot = (row) => /^\[\d+,null,/.test(row);
const restored = (row) => new Replica(readRows([row]).snapshot);

function expectRecordedOutcomes(replica, rows) {
  const played = rows.flatMap((row, at) =>
    row.startsWith('[') && !isSnapshot(row)
      ? [[`= ${outcomeOf(replica, row)}`.trimEnd(), rows[at + 1], row]]
      : [],
  );
  expect(played.length).toBeGreaterThanOrEqual(200);
  for (const [outcome, wanted, row] of played) expect(outcome, row).toBe(wanted);
}

test('a recorded log in format 1 still decides what it decided', () => {
  expectRecordedOutcomes(new Replica(), recorded);
});

test('a recorded snapshot in format 1 still leads to the same decisions', () => {
  const at = recorded.findIndex(isSnapshot);
  expectRecordedOutcomes(restored(recorded[at]), recorded.slice(at));
});

test('the limits that the rules apply, and that the recorded log is too short to reach, belong to format 1', () => {
  expect(limits).toMatchObject({
    MAX_HOLDERS: 1000,
    MAX_WAITERS: 10_000,
    MAX_ANY_WAITERS: 1000,
    MAX_SILENCE_MS: 30_000,
    DEFAULT_TTL_MS: 10_000,
    DEFAULT_WAIT_MS: 30_000,
  });
});

test.each([
  [29_999_999, 'locked'],
  [30_000_000, 'timeout'],
])('in format 1, a waiter that has been silent for %i µs gets %s', (silentUs, status) => {
  const replica = new Replica();
  const play = (position, from, request) => {
    const entry = writeEntry(from, 1, 0, [writeCommand([1, 1, request])]);
    return outcomeOf(replica, `[${position},${replica.position},[],${entry}]`);
  };
  play(1, 'a', { op: 'acquire-for-me', id: 'first', ttlMs: 60_000 });
  play(2, 'b', { op: 'acquire-for-me', id: 'second', waitMs: 60_000 });
  expect(play(2 + silentUs, 'a', { op: 'release', id: 'first' })).toContain(`b.1:1:${status}`);
});

test('a key keeps the name of its log', () => {
  expect(['invoice:42', 'é\0😀'].map(logName)).toEqual([
    'XNI-szsaJUkvk5o5Vh_4xxjoT4mw1krQ',
    'LvOxyOju2f5Tnw-Ukn_Edgu-n6k2bViZ',
  ]);
});

test.each([2, 3, 4, 5, 6])(
  'a replica that is rebuilt from a snapshot after every line decides the same (seed %i)',
  (seed) => {
    const steady = new Replica();
    let rebuilt = new Replica();
    for (const row of randomLog(seed, 800)) {
      expect(outcomeOf(rebuilt, row), row).toBe(outcomeOf(steady, row));
      rebuilt = restored(rebuilt.snapshot());
    }
    expect(rebuilt.state.endedIds.save()).toEqual(steady.state.endedIds.save());
  },
);

test('a newer format is refused by name, in a line and in a snapshot', () => {
  for (const row of ['[2,1,[],{"format":2}]', '[2,null,[],{"format":2}]']) {
    expect(() => readRows([row])).toThrow(/has format 2.*up to format 1\. Upgrade/);
  }
});

test.each(['not JSON', 'null', '[2,1,[],{}]'])('the row %s is reported as damage', (row) => {
  expect(() => readRows([row])).toThrow('damaged');
});

test('a field that format 1 does not know stays out of the log, and text is written as ASCII', () => {
  expect(writeCommand([1, 2, { op: 'acquire-for-me', id: 'x', owner: 'é\n', later: true }])).toBe(
    String.raw`[1,2,{"op":"acquire-for-me","id":"x","owner":"\u00e9\n"}]`,
  );
});
