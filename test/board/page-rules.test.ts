// The parts of the page's script that need no browser.
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { KeyState } from '../../src/core/key-state.ts';
import { report } from '../../src/core/report.ts';
import { step } from '../../src/core/step.ts';
import { MAX_HOLDERS } from '../../src/protocol/limits.ts';
import { forecast } from '../../src/server/board/page/script/admission.browser.js';
import { readFilter } from '../../src/server/board/page/script/filter.browser.js';
import { spell, unspell } from '../../src/server/board/page/script/spelling.browser.js';

const SEED = 1;

/** Lines these requests up on a real key, forces one holder, and compares what follows with the forecast. */
function expectForecast(shares, pick, cap) {
  const state = new KeyState();
  const ask = (request) =>
    step(
      state,
      { type: 'request', from: { socket: null, ref: 1 }, request },
      { nowMs: 1, isLive: () => true },
    );
  for (const [at, share] of shares.entries())
    ask({ op: 'acquire-for-me', id: `${at}`, owner: `${at}`, ...share });
  if (cap !== undefined) ask({ op: 'set-limit', limit: cap });
  const before = report(state, 1);
  const { fence } = before.holders[pick % before.holders.length];
  const { staying, admitted } = forecast(before, fence);
  ask({ op: 'force-release', fence });
  const owners = (claims) => claims.map(({ owner }) => owner);
  expect(owners([...staying, ...admitted])).toEqual(owners(report(state, 1).holders));
}

test('the forecast names just the waiters that a forced release admits', () => {
  const weighted = fc
    .integer({ min: 1, max: 6 })
    .chain((limit) => fc.record({ limit: fc.constant(limit), weight: fc.integer({ min: 1, max: limit }) }));
  const shares = fc.array(fc.oneof(fc.constantFrom({}, { shared: true }), weighted), { minLength: 1 });
  fc.assert(
    fc.property(shares, fc.nat(), fc.option(fc.nat(6), { nil: undefined, freq: 2 }), expectForecast),
    { seed: SEED, numRuns: 1000 },
  );
  expectForecast(Array(MAX_HOLDERS + 2).fill({ shared: true }), 0);
});

test.each([
  'invoice:42',
  'two words',
  'café',
  'C:\\users',
  '注文:7',
  'हिन्दी',
  'ที่นี่',
  '한글',
  '🔒',
  '❤️',
  'a 🧑‍💻 b',
  '1️⃣',
])('%s is written as it is', (name) => expect(spell(name)).toBe(name));

test.each([
  [' a ', '\\u0020a\\u0020'],
  ['a  b', 'a\\u0020\\u0020b'],
  ['a\u00a0b', 'a\\u00a0b'],
  ['a\u200bb', 'a\\u200bb'],
  ['a\u00adb', 'a\\u00adb'],
  ['a\u202eb\n', 'a\\u202eb\\u000a'],
  ['a\u3164\u2800', 'a\\u3164\\u2800'],
  ['a\u{e0041}', 'a\\udb40\\udc41'],
  ['❤\ufe0f\ufe0f', '❤\ufe0f\\ufe0f'],
  ['a\ufe0f', 'a\\ufe0f'],
  ['🔒\u200d🔒', '🔒\\u200d🔒'],
  ['cafe\u0301', 'cafe\\u0301'],
  ['i\u0307', 'i\\u0307'],
  ['ก\u0e48\u0e48', 'ก\\u0e48\\u0e48'],
  ['5\u212a', '5\\u212a'],
  ['\u1112\u1161\u11ab', '\\u1112\\u1161\\u11ab'],
  ['a\\u0020', 'a\\u005cu0020'],
])('%j is written as %s', (name, text) => expect(spell(name)).toBe(text));

test('every name is read back from how it is written, so no two are written alike', () => {
  const tricky = fc.constantFrom(
    '\\',
    'u',
    'U',
    '0041',
    ' ',
    'e',
    '\u0301',
    '\u200b',
    '\u212a',
    '\u1112',
    '\u1161',
  );
  const names = fc.string({
    unit: fc.oneof(tricky, fc.string({ unit: 'binary', maxLength: 1 })),
    maxLength: 12,
  });
  const readsBack = (name) => unspell(spell(name)) === name;
  fc.assert(fc.property(names, readsBack), { seed: SEED, numRuns: 5000 });
});

test.each([
  ['a\\u0020', { name: 'a ', isListed: true }],
  ['a ', { name: 'a ', isListed: true }],
  ['a\\u00', { found: [{ key: 'a ' }], isListed: false }],
  ['ab\\u0041', { name: 'ab\\u0041', isListed: true }],
  ['', { isOutside: false, canOpen: false }],
  ['b', { isOutside: true, canOpen: false }],
  ['a\\ud800', { canOpen: false }],
])('the filter %j means %j', (text, meaning) => {
  expect(readFilter(text, [{ key: 'a ' }, { key: 'ab\\u0041' }], 'a')).toMatchObject(meaning);
});
