import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { logName, readRows, writeCommand, writeEntry } from '../../sdk/backends/log/format.ts';
import { Replica } from '../../sdk/backends/log/replica.ts';
import * as limits from '../../src/protocol/limits.ts';
import { outcomeOf, randomLog } from './random-log.ts';

const recorded = readFileSync(new URL('format-1.txt', import.meta.url), 'utf8').split(/\r?\n/);
const isSnapshot = (row) => /^\[\d+,null,/.test(row);
const restored = (row) => new Replica(readRows([row]).snapshot);

const recorded2 = readFileSync(new URL('format-2.txt', import.meta.url), 'utf8').split(/\r?\n/);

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

test('a recorded log in format 2, and its snapshot, still decide what they decided', () => {
  expectRecordedOutcomes(new Replica(), recorded2);
  const at = recorded2.findIndex(isSnapshot);
  expectRecordedOutcomes(restored(recorded2[at]), recorded2.slice(at));
});

test('in a log of format 2, a client that reads only format 1 can let go, and nothing else', () => {
  const replica = new Replica();
  const play = (entry) => outcomeOf(replica, `[${replica.position + 1},${replica.position},[],${entry}]`);
  const old = (request) =>
    JSON.stringify({ format: 1, from: 'old', serial: 1, bell: 0, run: [[1, 1, request]] });
  play(old({ op: 'acquire-for-me', id: 'before' }));
  play(writeEntry('new', 1, 0, [writeCommand([1, 1, { op: 'acquire-once', id: 'once' }])], undefined, 2));
  expect(play(old({ op: 'acquire-for-me', id: 'after' }))).toBe(' | before | once');
  expect(play(old({ op: 'force-release' }))).toBe(' | before | once');
  expect(play(old({ op: 'release', id: 'before' }))).toMatch(/\| once \| $/);
  // A new client may not know yet that the log has moved on.
  const unaware = writeEntry('new', 2, 0, [writeCommand([2, 1, { op: 'acquire-for-me', id: 'plain' }])]);
  expect(play(unaware)).toMatch(/\| once \| plain$/);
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

test.each([2, 3, 4, 5, 6].flatMap((seed) => [1, 2].map((format) => [seed, format])))(
  'a replica that is rebuilt from a snapshot after every entry decides the same (seed %i, format %i)',
  (seed, format) => {
    const steady = new Replica();
    let rebuilt = new Replica();
    for (const row of randomLog(seed, 800, format)) {
      expect(outcomeOf(rebuilt, row), row).toBe(outcomeOf(steady, row));
      rebuilt = restored(rebuilt.snapshot());
    }
    expect(rebuilt.state.endedIds.save()).toEqual(steady.state.endedIds.save());
  },
);

test('a newer format is refused by name, in an entry and in a snapshot', () => {
  for (const row of ['[2,1,[],{"format":3}]', '[2,null,[],{"format":3}]']) {
    expect(() => readRows([row])).toThrow(/has format 3.*up to format 2\. Upgrade/);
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
