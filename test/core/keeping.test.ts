import { expect, test } from 'vitest';
import { StoredKey } from './stored-key.ts';

const FIRST = 1_000_000;

/** A key that is rebuilt from what it stored before every request, and whose holder `a` has asked for `keepMs`. */
function delegated(terms = {}, socket = 'a') {
  const key = new StoredKey();
  function send(nowMs, id, request, from = id) {
    key.rebuild();
    const command = { type: 'request', from: { socket: from, ref: 1 }, request: { id, ...request } };
    return key.step(command, { nowMs, isLive: () => true }).sends.map(({ message }) => message);
  }
  const [locked] = send(1000, 'a', { op: 'acquire-for-me', keepMs: 500, ...terms }, socket);
  return { key, send, locked };
}

const KEEP = { op: 'release', keep: true };

test('the next grant is above the block, which follows the clock', () => {
  const { send, locked } = delegated();
  expect(locked).toMatchObject({ fence: FIRST, lastFence: 1_100_000 });
  expect(send(1000, 'a', { op: 'renew' })).toMatchObject([{ lastFence: 1_100_000 }]);
  expect(send(1050, 'a', { op: 'renew' })).toMatchObject([{ lastFence: 1_150_000 }]);
  send(1051, 'a', { op: 'release' });
  expect(send(1052, 'b', { op: 'acquire-for-me' })).toEqual([
    { status: 'locked', id: 'b', fence: 1_150_001, ttlMs: 10_000, validForMs: 10_000 },
  ]);
});

test.each([
  [{ limit: 2 }, 'a'],
  [{ shared: true }, 'a'],
  [{ minHoldMs: 1 }, 'a'],
  [{ graceMs: 0 }, 'a'],
  [{ maxQueue: 1 }, 'a'],
  [{ op: 'acquire-for-any' }, 'a'],
  [{}, null],
])('%j on the socket %s gets a plain lease', (terms, socket) => {
  const { send, locked } = delegated(terms, socket);
  expect(locked).toEqual({ status: 'locked', id: 'a', fence: FIRST, ttlMs: 10_000, validForMs: 10_000 });
  expect(send(1001, 'a', KEEP)).toEqual([{ status: 'released' }]);
});

test('a keep cuts the lease to keepMs, and only a plain renewal restores its TTL', () => {
  const { send } = delegated();
  expect(send(1010, 'a', { ...KEEP, fence: FIRST + 2 })).toMatchObject([
    { kept: true, validForMs: 500, fence: FIRST + 2 },
  ]);
  expect(send(1200, 'a', { op: 'renew', keep: true })).toMatchObject([{ kept: true, validForMs: 500 }]);
  const [full] = send(1300, 'a', { op: 'renew' });
  expect([full.kept, full.validForMs]).toEqual([undefined, 10_000]);
});

test('the first waiter recalls the lease, and a keep then ends it', () => {
  const { send } = delegated();
  expect(send(1001, 'b', { op: 'acquire-for-me' })).toContainEqual({
    status: 'recall',
    id: 'a',
    stop: false,
  });
  expect(send(1002, 'c', { op: 'acquire-for-me' })).toEqual([{ status: 'queued', position: 2 }]);
  expect(send(1003, 'a', { op: 'renew' })).toMatchObject([{ wanted: true }]);
  expect(send(1004, 'a', KEEP)).toMatchObject([{ status: 'locked', id: 'b' }, { status: 'released' }]);
});

test("a late or repeated keep neither ends nor shortens a later caller's lease", () => {
  const { send } = delegated();
  send(1010, 'a', { ...KEEP, fence: FIRST });
  send(1020, 'b', { op: 'acquire-for-me' });
  expect(send(1030, 'a', { ...KEEP, fence: FIRST })).toMatchObject([{ status: 'renewed', validForMs: 480 }]);
  send(1040, 'a', { op: 'renew', fence: FIRST + 1 });
  expect(send(1050, 'a', { ...KEEP, fence: FIRST })).toMatchObject([{ status: 'renewed', validForMs: 9990 }]);
});

test('a forced release matches any fence that the client may be using, until it has stopped', () => {
  const force = (send, fence) => send(1010, 'x', { op: 'force-release', fence }).at(-1).count;
  const silent = delegated().send;
  expect([FIRST - 1, 1_100_001, FIRST + 7].map((fence) => force(silent, fence))).toEqual([0, 0, 1]);

  const { send } = delegated();
  send(1001, 'a', { op: 'renew', fence: 1_100_001 });
  send(1002, 'a', { op: 'renew', fence: FIRST + 3, stop: true });
  expect([FIRST, FIRST + 4, FIRST + 3].map((fence) => force(send, fence))).toEqual([0, 0, 1]);
});
