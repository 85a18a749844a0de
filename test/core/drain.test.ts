import { randomBytes } from 'node:crypto';
import { expect, test, vi } from 'vitest';
import { KeyState } from '../../src/core/key-state.ts';
import { HolderTable } from '../../src/server/key/holder-table.ts';
import { KeyServer } from '../../src/server/key/key-server.ts';

/**
 * Fills the real KeyServer's queue, one socket to a waiter, and drains it. `steps` counts reads of the
 * waiters' fields, which any walk along the queue or the deadlines has to make.
 */
function drain(length) {
  const work = { steps: 0, sends: 0, writes: 0, attachments: 0, alarms: 0 };
  const { addWaiter } = KeyState.prototype;
  const counting = {
    get(waiter, field) {
      work.steps++;
      return waiter[field];
    },
  };
  const spy = vi.spyOn(KeyState.prototype, 'addWaiter').mockImplementation(function (waiter) {
    addWaiter.call(this, new Proxy(waiter, counting));
  });

  let nowMs = 1_800_000_000_000;
  const host = {
    nowMs: () => nowMs,
    randomBytes,
    openStorage: () =>
      new HolderTable({ list: () => [], put: () => work.writes++, transaction: (writes) => writes() }),
    sockets: { list: () => [], lastPingAtMs: () => nowMs },
    setAlarm: () => work.alarms++,
    log: (line) => expect.unreachable(JSON.stringify(line)),
  };
  const server = new KeyServer(host, null);
  const heard = { locked: [], queued: [], released: [], queue_full: [] };
  const send = (socket, frame) => server.received(socket, JSON.stringify(frame));

  for (let ref = 0; ref <= length + 1; ref++) {
    let kept = null;
    const socket = {
      readyState: 1,
      deserializeAttachment: () => kept,
      serializeAttachment(attachment) {
        work.attachments++;
        kept = attachment;
      },
      send(text) {
        work.sends++;
        const frame = JSON.parse(text);
        heard[frame.status].push({ ...frame, socket });
      },
    };
    server.opened(socket, 'herd');
    // The full queue meets the default limit.
    send(socket, { op: 'acquire-for-me', ref, waitMs: 60_000, maxQueue: length < 10_000 ? length : null });
  }
  // Each release appends the next grant to this list.
  for (const { socket, id } of heard.locked) {
    nowMs++;
    send(socket, { op: 'release', ref: 'end', id });
  }
  spy.mockRestore();
  return { work, heard };
}

const fullQueue = drain(10_000);

test('a full queue refuses one more, and drains in order with one write to a hand-over', () => {
  const { work, heard } = fullQueue;
  const upTo = (count) => Array.from({ length: count }, (_, index) => index);
  expect(heard.queue_full.map(({ ref }) => ref)).toEqual([10_001]);
  expect(heard.queued.map(({ position }) => position - 1)).toEqual(upTo(10_000));
  expect(heard.locked.map(({ ref }) => ref)).toEqual(upTo(10_001));
  // The first grant, 10,000 hand-overs, and the last release.
  expect(work.writes).toBe(10_002);
  // Queued, locked and released for each waiter; two replies for the first holder; one refusal.
  expect(work.sends).toBe(30_003);
});

test('ten times the queue takes ten times the work', () => {
  const [tenth, full] = [drain(1000).work, fullQueue.work];
  for (const name of ['steps', 'sends', 'writes', 'attachments']) {
    expect(full[name] / tenth[name], name).toBeCloseTo(10, 0);
  }
  expect(full.alarms).toBeLessThanOrEqual(10 * tenth.alarms);
});
