// The table on its real file, with a clock and limits of the test's own.
import { expect, onTestFinished, test, vi } from 'vitest';
import { Database } from '../../src/hosts/node/database.ts';
import { systemClock } from '../../src/leasing/clock.ts';
import { systemRandomBytes } from '../../src/leasing/runtime.ts';
import { busyKeys } from '../../src/server/table/busy-keys.ts';
import { KeyTable } from '../../src/server/table/key-table.ts';
import { SocketForAll } from '../../src/server/table/socket-for-all.ts';
import { scratchFolder } from '../cli/herdlock.ts';
import { HOUR_MS, newId } from '../support/wire.ts';

function open({ limits = {}, folder = scratchFolder() } = {}) {
  if (!vi.isFakeTimers()) vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'Date', 'performance'] });
  const storage = new Database(folder);
  const turns = [];
  const afterTurn = (work) => turns.push(work);
  const table = new KeyTable({
    clock: systemClock,
    randomBytes: systemRandomBytes,
    storage,
    afterTurn,
    log() {},
    limits,
  });
  function endTurn() {
    for (const work of turns.splice(0)) work();
  }
  onTestFinished(() => {
    table.stop();
    storage.close();
    vi.useRealTimers();
  });
  function connect() {
    const heard = [];
    const send = (frames) =>
      heard.push(...frames.flatMap((frame) => (frame === 'pong' ? [] : JSON.parse(frame))));
    const socket = new SocketForAll(table, { unreadBytes: 0, send, close() {}, drop() {} }, { prefix: '' });
    /** Returns the last that the socket heard. */
    function ask(link, key, op, fields = {}) {
      socket.received(JSON.stringify([{ link, key, op, ref: 1, ...fields }]));
      endTurn();
      return heard.at(-1);
    }
    return {
      socket,
      heard,
      ask,
      take: (link, key, fields = {}) =>
        ask(link, key, 'acquire-for-me', { ttlMs: HOUR_MS, waitMs: HOUR_MS, ...fields }),
    };
  }
  function pass(ms) {
    vi.advanceTimersByTime(ms);
    endTurn();
  }
  const listed = (prefix = '') => busyKeys(table.keys, { prefix }, Date.now());
  return { table, storage, folder, connect, pass, listed, keysInUse: () => [...table.keys].length };
}

test.for([
  ['keys', '2 keys in use'],
  ['leases', '2 leases'],
  ['links', '2 links'],
  ['linksPerSocket', '2 links on one socket'],
])('at the limit of %s an acquire gets queue_full, and holders carry on', ([limit, named]) => {
  const client = open({ limits: { [limit]: 2 } }).connect();
  const [{ id }] = [client.take(1, 'a'), client.take(2, 'b')];
  const full = {
    link: 3,
    ref: 1,
    status: 'queue_full',
    message: expect.stringContaining(`limit of ${named}.`),
  };
  expect(client.take(3, 'c')).toEqual(full);
  expect(client.take(4, 'a', { id })).toMatchObject({ status: 'locked', id });
  expect(client.ask(5, 'a', 'renew', { id })).toMatchObject({ status: 'renewed' });
  expect(client.ask(6, 'a', 'release', { id })).toMatchObject({ status: 'released' });
  expect(client.take(3, 'c')).toMatchObject({ status: 'locked' });
});

test('nothing is left of keys and links, however they fall idle', () => {
  const { connect, pass, keysInUse } = open();
  const [client, leaver] = [connect(), connect()];
  client.ask(1, 'released', 'release', { id: client.take(1, 'released').id });
  client.take(2, 'expires', { ttlMs: 1000 });
  client.take(3, 'expires', { waitMs: 500 });
  client.ask(4, 'unknown', 'renew', { id: newId() });
  client.ask(5, 'invalid', 'renew');
  client.ask(6, 'watched', 'watch');
  client.ask(6, 'watched', 'close');
  leaver.take(1, 'left', { graceMs: 0 });
  leaver.ask(2, 'left', 'watch');
  leaver.socket.closed();
  pass(1000);
  expect([keysInUse(), client.socket.links.size]).toEqual([0, 0]);
});

test('an imported lease runs out although the first request for its key was refused', () => {
  const earlier = open();
  earlier.connect().take(1, 'k', { ttlMs: 1000 });
  const [{ rows }] = earlier.table.keys;
  const { storage, connect, pass, keysInUse } = open();
  vi.spyOn(storage, 'importedHolders').mockReturnValue([{ ...rows[0].holder }]);
  expect(connect().ask(1, 'k', 'renew')).toMatchObject({ status: 'invalid' });
  expect(keysInUse()).toBe(1);
  pass(2000);
  expect(keysInUse()).toBe(0);
});

test('a key that is never idle forgets the links that fell out of use', () => {
  const { connect, pass } = open();
  const client = connect();
  client.take(0, 'k');
  client.take(1, 'k');
  for (let link = 2; link < 200; link++) {
    client.take(link, 'k', { waitMs: 10 });
    pass(10);
  }
  expect(client.socket.links.size).toBeLessThan(16);
});

test('a ping keeps every link alive, and silence passes them over', () => {
  const { connect, pass } = open();
  const [holder, silent, pinging] = [connect(), connect(), connect()];
  const { id } = holder.take(1, 'k');
  silent.take(1, 'k');
  pinging.take(1, 'k');
  pass(40_000);
  pinging.socket.received('ping');
  holder.ask(1, 'k', 'release', { id });
  expect([silent.heard.at(-1).status, pinging.heard.at(-1).status]).toEqual(['timeout', 'locked']);
});

test('the links of a closed socket end a slice at a time', () => {
  const { connect, keysInUse } = open();
  const { socket } = connect();
  for (const from of [0, 1000, 2000]) {
    const links = Array.from({ length: 1000 }, (_, at) => from + at);
    socket.received(
      JSON.stringify(
        links.map((link) => ({ link, key: `${link}`, op: 'acquire-for-me', ref: 1, graceMs: 0 })),
      ),
    );
  }
  socket.closed();
  vi.advanceTimersToNextTimer();
  expect(keysInUse()).toBeGreaterThan(0);
  vi.advanceTimersByTime(100);
  expect(keysInUse()).toBe(0);
});

test('the board lists queues, then long holds, then keys that sit out minHoldMs, also in a new run', () => {
  const { connect, pass, listed, folder } = open();
  const client = connect();
  client.ask(1, 'resting', 'release', { id: client.take(1, 'resting', { minHoldMs: HOUR_MS }).id });
  pass(1000);
  client.take(2, 'long', { owner: 'ada' });
  pass(10_000);
  client.take(3, 'short');
  client.take(4, 'queue');
  client.take(5, 'queue');
  const long = { key: 'long', holding: 1, waiting: 0, owner: 'ada', heldMs: 10_000, waitedMs: 0 };
  expect(listed()).toMatchObject({
    keys: [{ key: 'queue', waiting: 1 }, long, { key: 'resting' }],
    full: false,
  });
  expect(listed('lo').keys).toEqual([long]);
  expect(open({ folder }).listed().keys).toMatchObject([long, { key: 'resting' }]);
});

test('a full board says so, and a prefix finds the keys beyond it', () => {
  const { connect, pass, listed } = open();
  const client = connect();
  for (let link = 0; link < 501; link++) client.take(link, `key-${link}`);
  pass(10_000);
  expect([listed().keys.length, listed().full]).toEqual([500, true]);
  expect(listed('key-500')).toMatchObject({ keys: [{ key: 'key-500' }], full: false });
});

test('the keys with a cap in force are found by prefix, at once and in a new run, until it ends', () => {
  const { table, pass, folder, keysInUse } = open();
  const cap = (key, limit, forMs = undefined) => void table.call(key, { op: 'set-limit', limit, forMs });
  const capped = (each, prefix) => each.cappedKeys(prefix).map(([key, records]) => [key, records.cap.limit]);
  cap('a:é', 0);
  cap('a:brief', 2, 1000);
  cap('a:lifted', 3);
  cap('a:lifted', null);
  cap('b', 4);
  void table.call('a:brief', { op: 'throttle', id: newId(), rate: 1, perMs: HOUR_MS });
  expect(capped(table, 'a:')).toEqual([
    ['a:brief', 2],
    ['a:é', 0],
  ]);
  expect(keysInUse()).toBe(0);
  pass(1000);
  expect(capped(open({ folder }).table, '')).toEqual([
    ['a:é', 0],
    ['b', 4],
  ]);
});
