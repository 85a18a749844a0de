import { appendFileSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ALLOWANCE_MS, violationsIn } from './checker.ts';
import { readHistory, recorder } from './history.ts';
import { JOBS } from './workload.ts';

/** The lines of a call that asks at `from`, is granted 1 ms later, and is seen to hold until `to`. */
function lease(call, fence, from, to, { claim = {}, ...asked } = {}) {
  const claims = [{ key: 'k', ...claim }];
  return [
    { at: from, type: 'asked', client: call, call, job: 'mutex', claims, waitMs: 100, ttlMs: 1000, ...asked },
    { at: from + 1, type: 'granted', call, fences: { [claims[0].key]: fence } },
    { at: to, type: 'looked', call, aborted: false },
    { at: to, type: 'worked', call },
    { at: to, type: 'ended', call, outcome: 'ok', result: call },
  ];
}

function ending(settled = {}) {
  return [
    { at: 90_000, type: 'calm', clients: ['last'] },
    ...JOBS.flatMap((job) =>
      edited(lease(job, 1, 90_001, 90_005, { client: 'last', job, claim: { key: job } }), 'granted', {
        attempt: 1,
      }),
    ),
    { at: 91_000, type: 'exited', client: 'last', status: 0, killed: false, stderr: '' },
    {
      at: 92_000,
      type: 'settled',
      cells: {},
      busyKeys: [],
      ...settled,
      successes: { once: 'once', ...settled.successes },
    },
  ];
}

const judge = (lines, end = ending()) => violationsIn([...lines.flat(), ...end].sort((a, b) => a.at - b.at));
const fired = (lines, end) => judge(lines, end).map(({ check }) => check);
const edited = (lines, type, change) =>
  lines.map((line) => (line.type === type ? { ...line, ...change } : line));

test('an update that was overwritten unread is lost, and is shown beside its rival', () => {
  const stored = (at, call, replaced) => ({ at, type: 'stored', call, replaces: { k: replaced } });
  const end = ending({ cells: { k: { value: 3, update: 'c' } } });
  expect(fired([stored(1, 'a', null), stored(2, 'b', 'a'), stored(3, 'c', 'b')], end)).toEqual([]);
  expect(judge([stored(1, 'a', null), stored(2, 'b', 'a'), stored(3, 'c', 'a')], end)).toEqual([
    {
      check: 'updates',
      message: 'The update of k by b was lost.',
      lines: [stored(2, 'b', 'a'), stored(3, 'c', 'a')],
    },
  ]);
  expect(fired([stored(1, 'a', null)])).toEqual(['updates']);
});

test('transfers must not make or destroy money', () => {
  const end = (value) => ending({ cells: { 'account:a': { value }, 'account:b': { value: -5 } } });
  expect(fired([], end(5))).toEqual([]);
  expect(fired([], end(6))).toEqual(['balance']);
});

test.each([
  ['rises', 8, []],
  ['repeats', 7, ['fences']],
  ['falls', 1, ['fences']],
])('a later grant whose fence %s', (_, fence, checks) => {
  const shared = { claim: { shared: true } };
  expect(fired([lease('a', 7, 0, 10, shared), lease('b', fence, 20, 30, shared)])).toEqual(checks);
});

test('a grant must have a fence', () => {
  expect(fired([lease('a', null, 0, 10)])).toEqual(['fences']);
});

test('grants that were asked for together may arrive in either order', () => {
  const shared = { claim: { shared: true } };
  const slow = edited(lease('a', 1, 0, 60, shared), 'granted', { at: 50 });
  expect(fired([slow, lease('b', 2, 10, 20, shared)])).toEqual([]);
});

test.each([
  ['two under a mutex', [{}, {}], ['limits']],
  ['a full semaphore', [{ limit: 3 }, { limit: 3, weight: 2 }], []],
  ['an overfull semaphore', [{ limit: 3 }, { limit: 3, weight: 2 }, { limit: 3 }], ['limits']],
  ['readers', [{ shared: true }, { shared: true }], []],
  ['a writer beside a reader', [{ shared: true }, {}], ['limits']],
  ['a reader beside a writer', [{}, { shared: true }], ['limits']],
  ['different keys', [{}, { key: 'other' }], []],
])('holders at the same time: %s', (_, claims, checks) => {
  expect(fired(claims.map((claim, at) => lease(`c${at}`, at + 1, at * 10, 100, { claim })))).toEqual(checks);
});

test('a paused holder is judged by what its signal said when it woke', () => {
  const history = (aborted) => [
    lease('a', 1, 0, 5),
    lease('b', 2, 2000, 2010),
    { at: 3000, type: 'stalled', client: 'a', since: 6 },
    { at: 3001, type: 'looked', call: 'a', aborted },
  ];
  expect(fired(history(true))).toEqual([]);
  expect(fired(history(false))).toEqual(['limits']);
});

test('only the grace of the earlier holder excuses an overlap, and only once it can have run out', () => {
  const overlap = (first, second) => fired([lease('a', 1, 0, 900, first), lease('b', 2, 200, 300, second)]);
  expect(overlap({ graceMs: 100 }, {})).toEqual([]);
  expect(overlap({ graceMs: 500 }, {})).toEqual(['limits']);
  expect(overlap({}, { graceMs: 100 })).toEqual(['limits']);
});

test('a lease is not lost in the first half of its TTL, unless by its grace', () => {
  const aborted = (at) => ({ at, type: 'looked', call: 'a', aborted: true });
  expect(fired([lease('a', 1, 0, 10), aborted(500)])).toEqual([]);
  expect(fired([lease('a', 1, 0, 10), aborted(499)])).toEqual(['leases']);
  expect(fired([lease('a', 1, 0, 10, { graceMs: 100 }), aborted(499)])).toEqual([]);
  expect(fired([edited(lease('a', 1, 0, 10), 'ended', { outcome: 'lease_lost' })])).toEqual(['leases']);
});

const dueAt = 100 + ALLOWANCE_MS;
const [asked] = lease('a', 1, 0, 0);
const timedOut = (at) => ({ at, type: 'ended', call: 'a', outcome: 'timeout' });
const stalled = (client, since, at) => ({ at, type: 'stalled', client, since });

test.each([
  ['ends within its allowance', [timedOut(dueAt)], []],
  ['ends after it', [timedOut(dueAt + 1)], ['deadlines']],
  ['is granted after it', [{ at: dueAt + 1, type: 'granted', call: 'a', fences: { k: 1 } }], ['deadlines']],
  ['never ends, while its client runs', [lease('b', 1, 9000, 9010, { client: 'a' })], ['deadlines']],
  ['never ends, because its client was killed', [], []],
  ['ends when its client wakes', [stalled('a', 50, 9000), timedOut(9001)], []],
  ['ends long after its client woke', [stalled('a', 50, 1000), timedOut(9001)], ['deadlines']],
  ['was late before its client was paused', [stalled('a', dueAt + 1, 9000), timedOut(9001)], ['deadlines']],
  ['ends when another client wakes', [stalled('b', 50, 9000), timedOut(9001)], ['deadlines']],
])('a wait that %s', (_, lines, checks) => {
  expect(fired([asked, ...lines])).toEqual(checks);
});

test('a single flight must give the result of work that had finished', () => {
  const flight = { job: 'singleflight' };
  const waiter = (result) => [
    { ...asked, ...flight, at: 5, call: 'waiter' },
    { at: 20, type: 'ended', call: 'waiter', outcome: 'ok', result },
  ];
  expect(fired([lease('a', 1, 0, 10, flight), waiter('a')])).toEqual([]);
  expect(fired([lease('a', 1, 0, 30, flight), waiter('a')])).toEqual(['flights']);
  expect(fired([lease('a', 1, 0, 10, flight), waiter(undefined)])).toEqual(['flights']);
});

test('a client may be killed, but may not crash, complain or fail in a strange way', () => {
  const exited = { at: 1, type: 'exited', client: 'a', status: 'SIGKILL', killed: true, stderr: '' };
  expect(fired([exited])).toEqual([]);
  expect(fired([{ ...exited, status: 1, killed: false }])).toEqual(['clients']);
  expect(fired([{ ...exited, stderr: 'MaxListenersExceededWarning' }])).toEqual(['clients']);
  expect(fired([edited(lease('a', 1, 0, 10), 'ended', { outcome: 'invalid' })])).toEqual(['clients']);
});

test('after the faults, every key must drain and every job must get through', () => {
  expect(fired([], ending({ busyKeys: ['k'] }))).toEqual(['recovery']);
  expect(fired([], edited(ending(), 'ended', { outcome: 'timeout' }))).toEqual(['recovery']);
  expect(fired([], edited(ending(), 'calm', { at: 90_500 }))).toEqual(['recovery']);
  expect(fired([{ at: 1, type: 'stuck', waitingFor: 'a read' }])).toEqual(['recovery']);
  expect(fired([], [])).toEqual(['recovery']);
});

test('a line that SIGKILL cut short spoils no other', () => {
  const folder = mkdtempSync(join(tmpdir(), 'herdlock-history-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const file = join(folder, 'history');
  recorder(file)({ type: 'worked', call: 'a' });
  appendFileSync(file, '\n{"at":1,"type":"granted","fences":{"k":1}');
  recorder(file)({ type: 'worked', call: 'b' });
  expect(readHistory(file).map(({ call }) => call)).toEqual(['a', 'b']);
});

test.each([
  ['a long refusal', 'refuse', 'seat 1', 1000, []],
  ['a long restart', 'kill-service', 'service', 1000, []],
  ['a blip', 'html', 'seat 1', 300, ['outages']],
  ['a fault of sockets alone', 'no-upgrades', 'seat 1', 2000, ['outages']],
  ["another client's outage", 'refuse', 'seat 2', 2000, ['outages']],
])('a client that gives up after %s', (_, kind, target, forMs, checks) => {
  const lines = [
    { at: 100, type: 'fault', kind, target },
    { at: 100 + forMs, type: 'healed', kind, target },
    { at: 110 + forMs, type: 'left', client: 'one', seat: 1 },
  ];
  expect(fired(lines)).toEqual(checks);
});

test.each([
  ['soon', 1100, 2, []],
  ['long', 1200, 2, ['fairness']],
  ['under a new lease, long', 1200, 100, []],
])('a keeper that grants %s after someone has queued', (_, atMs, fence, checks) => {
  const keeper = { client: 'keeper', keepMs: 500 };
  const visitor = [
    { ...lease('v', 0, 90, 90)[0], waitMs: 5000 },
    { at: 100, type: 'queued', call: 'v' },
  ];
  expect(fired([lease('a', 1, 0, 10, keeper), visitor, lease('b', fence, atMs, atMs + 5, keeper)])).toEqual(
    checks,
  );
});

const attemptAt = (call, attempt, from, ended = {}) =>
  edited(
    edited(lease(call, attempt, from, from + 5, { job: 'once' }), 'granted', { attempt }),
    'ended',
    ended,
  );
const replay = (call, from, result) =>
  attemptAt(call, 0, from, { result }).filter(({ type }) => type === 'asked' || type === 'ended');
const aboutOnce = (stored, ...lines) =>
  judge(lines, ending({ successes: { k: stored } })).map(({ message }) => message);

test('a key of once has one success, and every caller gets that', () => {
  const threw = attemptAt('a', 1, 0, { outcome: 'threw' });
  expect(aboutOnce('b', threw, attemptAt('b', 2, 10), replay('c', 20, 'b'))).toEqual([]);
  expect(aboutOnce('b', attemptAt('a', 1, 0), attemptAt('b', 2, 10))).toEqual([
    'A caller of k got a, but it holds b.',
  ]);
  expect(aboutOnce('b', threw, attemptAt('b', 2, 10), replay('c', 20, 'a'))).toEqual([
    'A caller of k got a, but it holds b.',
  ]);
  expect(aboutOnce(undefined, attemptAt('a', 1, 0))).toEqual(['A caller of k got a, but it holds nothing.']);
  expect(aboutOnce('x', threw)).toEqual(['k holds the success of x, which no finished work had made.']);
});

test('the work of once never follows its success, and its attempts are counted', () => {
  const threw = { outcome: 'threw' };
  expect(aboutOnce('a', attemptAt('a', 1, 0), attemptAt('b', 2, 10, threw))).toEqual([
    'The work of k ran again after its success.',
  ]);
  const uncounted = edited(attemptAt('b', 2, 10), 'granted', { attempt: 1 });
  expect(aboutOnce('b', attemptAt('a', 1, 0, threw), uncounted)).toEqual([
    'An attempt at k was not counted.',
  ]);
});

test('a caller of once may be left in doubt about its success, but not misled', () => {
  expect(aboutOnce('a', attemptAt('a', 1, 0, { outcome: 'unavailable' }))).toEqual([]);
  expect(aboutOnce('a', attemptAt('a', 1, 0, { outcome: 'lease_lost', at: 2000 }))).toEqual([
    'a was told that its success was not stored, but it was.',
  ]);
});

test('queue_full needs a fault that could have held the call up', () => {
  const call = edited(lease('a', 1, 10_000, 11_000, { seat: 1 }), 'ended', { outcome: 'queue_full' });
  const fault = (at, target) => ({ at, type: 'fault', kind: 'silent', target });
  expect(fired([call, fault(10_100, 'seat 1')])).toEqual([]);
  expect(fired([call, { at: 10_900, type: 'stalled', client: 'a', since: 10_100 }])).toEqual([]);
  expect(fired([call, fault(10_100, 'seat 2'), fault(100, 'seat 1'), fault(11_100, 'seat 1')])).toEqual([
    'clients',
  ]);
});
