import { describe, expect, test } from 'vitest';
import { KeyState } from '../../src/core/key-state.ts';
import { step } from '../../src/core/step.ts';

/** A key that is rebuilt, before each step, from what its effects said to store. */
function storedKey() {
  let state = new KeyState();
  let stored: string | undefined;
  const heard = {};
  const key = {
    nowMs: 1_000_000,
    heard,
    wrote: false,
    run(command) {
      const { lastFence, endedIds } = state;
      const [holders, waiters] = [[...state.holders.values()], [...state.waiters()]];
      state = new KeyState({ lastFence, endedIds, holders, waiters, records: stored && JSON.parse(stored) });
      const effects = step(state, command, { nowMs: key.nowMs, isLive: () => true });
      if (effects.recordsChanged) stored = JSON.stringify(state.records);
      key.wrote = effects.recordsChanged || effects.holders.length > 0;
      for (const { ref, message } of effects.sends) if (ref) heard[ref] = message;
    },
    ask(op, id = 'operator', fields = {}) {
      const ref = op === 'release' || op === 'settle' ? `${op} ${id}` : id;
      key.run({ type: 'request', from: { socket: id, ref }, request: { op, id, ...fields } });
      return heard[ref];
    },
    /** Wakes the key only when it asks to be woken. */
    pass(ms) {
      const endMs = key.nowMs + ms;
      while (state.wakeAtMs !== null && state.wakeAtMs <= endMs) {
        key.nowMs = state.wakeAtMs;
        key.run({ type: 'tick' });
      }
      key.nowMs = endMs;
    },
    state: () => state,
  };
  return key;
}

describe('once', () => {
  test('a throw lets the next caller run, and a success answers all, with no further write', () => {
    const key = storedKey();
    expect(key.ask('acquire-once', 'a')).toMatchObject({ status: 'locked', attempt: 1 });
    for (const id of ['b', 'c']) key.ask('acquire-once', id, { retainMs: 5000 });
    key.ask('release', 'a');
    expect(key.heard.b).toMatchObject({ status: 'locked', attempt: 2 });
    expect(key.ask('release', 'b', { done: true, value: 7 })).toEqual({ status: 'released' });
    expect(key.heard.c).toEqual({ status: 'done', value: 7 });
    expect(key.ask('release', 'b', { done: true, value: 7 })).toEqual({ status: 'released' });
    key.pass(4999);
    expect([key.ask('acquire-once', 'd'), key.wrote]).toEqual([{ status: 'done', value: 7 }, false]);
    key.pass(1);
    expect(key.ask('acquire-once', 'e')).toMatchObject({ status: 'locked', attempt: 1 });
  });

  test('another fingerprint is refused while the work runs and after it, but not after a throw', () => {
    const key = storedKey();
    key.ask('acquire-for-me', 'plain');
    key.ask('acquire-once', 'a', { fingerprint: 'x' });
    key.ask('acquire-once', 'b', { fingerprint: 'y' });
    key.ask('release', 'plain', { done: true });
    expect([key.heard.a.status, key.heard.b.status]).toEqual(['locked', 'mismatch']);
    expect(key.ask('acquire-once', 'c').status).toBe('mismatch');
    key.ask('release', 'a');
    expect(key.ask('acquire-once', 'd', { fingerprint: 'y' }).attempt).toBe(2);
    key.ask('release', 'd', { done: true, omitted: true });
    expect(key.ask('acquire-once', 'e', { fingerprint: 'x' }).status).toBe('mismatch');
    expect(key.ask('acquire-once', 'f', { fingerprint: 'y' })).toEqual({ status: 'done', omitted: true });
  });

  test.each([
    [undefined, 'released', 'done'],
    ['acquire-for-me', 'not_held', 'locked'],
    ['acquire-once', 'not_held', 'locked'],
  ])('a success after its lease ran out, when %s came between, is %s', (between, reply, next) => {
    const key = storedKey();
    key.ask('acquire-once', 'a', { ttlMs: 100, retainMs: 1000 });
    key.pass(60_000);
    if (between) key.ask(between, 'b');
    key.ask('release', 'b');
    expect(key.ask('release', 'a', { done: true }).status).toBe(reply);
    expect(key.ask('acquire-once', 'c').status).toBe(next);
  });

  test('a grant that nobody used is no attempt, and forget leaves a running attempt alone', () => {
    const key = storedKey();
    key.ask('acquire-once', 'a');
    key.ask('release', 'a', { unused: true });
    expect(key.ask('acquire-once', 'b').attempt).toBe(1);
    expect(key.ask('forget').count).toBe(0);
    key.ask('release', 'b', { done: true });
    expect(key.ask('status').once).toEqual({ attempts: 1, succeededAgoMs: 0, expiresInMs: 86_400_000 });
    expect(key.ask('forget').count).toBe(1);
    expect(key.ask('acquire-once', 'c').attempt).toBe(1);
  });
});

describe('throttle', () => {
  const terms = { rate: 10, perMs: 1000 };

  test('a large cost is not passed, and each waiter is served as soon as there is room', () => {
    const key = storedKey();
    key.ask('throttle', 'a', { ...terms, cost: 6 });
    key.pass(300);
    key.ask('throttle', 'large', { ...terms, cost: 10 });
    key.ask('throttle', 'small', terms);
    expect(key.ask('throttle', 'hasty', { ...terms, waitMs: 0 })).toMatchObject({ retryAfterMs: 1000 });
    key.pass(5000);
    expect(['a', 'large', 'small'].map((id) => key.heard[id].atMs - 1_000_000)).toEqual([0, 1000, 2000]);
  });

  test('a repeat is charged once, and a caller that gave up spends nothing', () => {
    const key = storedKey();
    const spent = key.ask('throttle', 'a', { ...terms, cost: 10 });
    expect(key.ask('throttle', 'a', { ...terms, cost: 10 })).toEqual(spent);
    key.ask('throttle', 'b', { ...terms, cost: 10 });
    key.ask('release', 'a', { unused: true });
    key.ask('release', 'a', { unused: true });
    expect([key.heard.b.status, key.ask('status').rate.spent]).toEqual(['spent', 10]);
  });

  test('a repeat that comes after its spend has left the window is charged again', () => {
    const key = storedKey();
    key.ask('throttle', 'a', { ...terms, cost: 5 });
    key.pass(500);
    key.ask('throttle', 'b', { ...terms, cost: 5 });
    key.pass(500);
    key.ask('throttle', 'c', { ...terms, cost: 5 });
    expect(key.ask('throttle', 'a', { ...terms, cost: 5 }).status).toBe('queued');
    key.pass(500);
    const spent = key.heard.a;
    expect(spent).toMatchObject({ status: 'spent', atMs: key.nowMs });
    expect(key.ask('throttle', 'a', { ...terms, cost: 5 })).toEqual(spent);
  });

  test('settle corrects once, either way, and never takes from a later spend', () => {
    const key = storedKey();
    const [a, b, c] = ['a', 'b', 'c'].map((id) => key.ask('throttle', id, { ...terms, cost: 3 }));
    for (const _ of [1, 2]) key.ask('settle', 'a', { ...a, actual: 1 });
    expect(key.ask('status').rate.spent).toBe(7);
    key.pass(1000);
    key.ask('settle', 'b', { ...b, actual: 12 });
    key.ask('settle', 'c', { ...c, actual: 0 });
    expect(key.ask('status').rate.spent).toBe(9);
  });

  test('a rate of a billion is nearly all used, is never passed, and stores little', () => {
    const key = storedKey();
    const big = { rate: 1e9, perMs: 1000, cost: 2e6, waitMs: 0 };
    const times = [];
    for (let at = 0; at < 3000; at++) {
      if (key.ask('throttle', `id-${at}`, big).status === 'spent') times.push(key.nowMs);
      key.pass(1);
    }
    expect(times.length).toBeGreaterThan(0.98 * 1500);
    expect(times.filter((atMs, index) => times[index + 500] < atMs + 1000)).toEqual([]);
    expect(JSON.stringify(key.state().records).length).toBeLessThan(4000);
  });
});

describe('a cap', () => {
  test('narrows a limit and never widens one, ends no lease, and lets waiters in when it ends', () => {
    const key = storedKey();
    for (const id of ['a', 'b']) key.ask('acquire-for-me', id, { limit: 5 });
    expect(
      key.ask('set-limit', 'operator', { limit: 1, forMs: 500, reason: 'incident' }).holders,
    ).toHaveLength(2);
    expect(key.ask('acquire-for-me', 'c', { limit: 5, waitMs: 0 }).message).toContain(
      'capped it at 1: "incident"',
    );
    expect(key.ask('acquire-for-me', 'd', { limit: 5 }).status).toBe('queued');
    key.pass(500);
    expect(key.heard.d.status).toBe('locked');
    key.ask('set-limit', 'operator', { limit: 100 });
    expect(key.ask('acquire-for-me', 'mutex').status).toBe('queued');
  });

  test('of 0 pauses locks and throttles until it is lifted, and is never forgotten', () => {
    const key = storedKey();
    key.ask('set-limit', 'operator', { limit: 0 });
    expect(key.state().forgetAtMs).toBe(null);
    key.ask('acquire-for-me', 'a', { shared: true });
    key.ask('throttle', 'b', { rate: 5, perMs: 100 });
    key.pass(20_000);
    expect([key.heard.a.status, key.heard.b.status]).toEqual(['queued', 'queued']);
    key.ask('set-limit', 'operator', { limit: null });
    expect([key.heard.a.status, key.heard.b.status]).toEqual(['locked', 'spent']);
  });
});

test('a head start passes only those who came within it', () => {
  const key = storedKey();
  key.ask('acquire-for-me', 'holder');
  key.ask('acquire-for-me', 'early');
  key.pass(1000);
  key.ask('acquire-for-me', 'late');
  key.pass(500);
  expect(key.ask('acquire-for-me', 'paying', { headStartMs: 1500 }).position).toBe(2);
  key.ask('acquire-for-me', 'also paying', { headStartMs: 1500 });
  key.ask('status');
  expect([...key.state().queue].map(({ id }) => id)).toEqual(['early', 'paying', 'also paying', 'late']);
});
