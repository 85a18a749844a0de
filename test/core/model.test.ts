import { deepStrictEqual, ok } from 'node:assert';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { NaiveKey } from './naive-key.ts';
import { StoredKey } from './stored-key.ts';

const SEED = Number(process.env.SEED ?? 1);
const RUNS = Number(process.env.RUNS ?? 1500);
const IDS_PER_SOCKET = 3;

// Round times, so that deadlines often meet each other and the clock exactly.
const oneOf = fc.constantFrom;
const maybe = (...values) => oneOf(undefined, ...values);
const via = oneOf(null, 0, 1, 2);
/** An id, by how many acquisitions ago it was new. -1 is the next one, for a release that overtakes it. */
const age = fc.integer({ min: -1, max: 6 });
const share = oneOf(
  {},
  { shared: true },
  { limit: 2 },
  { limit: 3 },
  { limit: 3, weight: 2 },
  { limit: 5, weight: 3 },
  { limit: 5 },
);
const terms = fc.record({
  op: oneOf('acquire-for-me', 'acquire-for-any'),
  ttlMs: maybe(100, 300, 1000),
  waitMs: maybe(0, 100, 500, 2000),
  graceMs: maybe(0, 200),
  minHoldMs: maybe(0, undefined, 200, 600),
  maxQueue: maybe(undefined, undefined, 0, 2),
  owner: maybe('ann'),
});
const ending = oneOf(
  {},
  { done: true },
  { done: true, value: 0 },
  { done: true, value: [1] },
  { unused: true },
);
const act = (weight, type, fields = {}) => ({
  weight,
  arbitrary: fc.record({ type: fc.constant(type), ...fields }),
});
const action = fc.oneof(
  act(8, 'acquire', { via, share, terms, age: fc.constant(-1) }),
  act(3, 'acquire', { via, share, terms, age }),
  act(3, 'renew', { via, age, ttlMs: maybe(100, 2000), forMs: maybe(100, 2000) }),
  act(6, 'release', { via, age, ending }),
  act(1, 'force', { back: maybe(0, 1, 2) }),
  act(2, 'close', { via: oneOf(0, 1, 2) }),
  act(1, 'silence', { via: oneOf(0, 1, 2) }),
  act(2, 'hangUp', { back: oneOf(1, 2, 3) }),
  act(4, 'pass', { ms: oneOf(1, 99, 100, 200, 500, 10_000), ticks: fc.boolean() }),
  act(2, 'rebuild'),
);

/** Sends each command to the core and to the model, and fails at the first difference. */
class Twins {
  nowMs = 1_800_000_000_000;
  sockets = ['s0', 's1', 's2'];
  silent = new Set();
  fences = [];
  lastId = 0;
  lastRef = 0;
  calls = [];
  isLive = ({ socket }) => socket === null || (this.sockets.includes(socket) && !this.silent.has(socket));
  real = new StoredKey();
  model = new NaiveKey(this.isLive, IDS_PER_SOCKET);

  constructor(seen) {
    this.seen = seen;
  }

  acquire({ via, share, terms, age }) {
    const id = age < 0 ? `id${++this.lastId}` : this.idAt(age);
    this.ask(via, { id, ...share, ...terms });
    if (via === null) this.calls.push({ id, ref: this.lastRef });
  }

  renew({ via, age, ttlMs, forMs }) {
    this.ask(via, { op: 'renew', id: this.idAt(age), ttlMs, forMs });
  }

  release({ via, age, ending }) {
    this.ask(via, { op: 'release', id: this.idAt(age), ...ending });
  }

  force({ back }) {
    const fence = back === undefined ? undefined : this.fences.length - back;
    const realFence = back === undefined ? undefined : (this.fences[fence - 1] ?? 1);
    this.ask(null, { op: 'force-release', fence: realFence }, { op: 'force-release', fence });
  }

  close({ via }) {
    const socket = this.sockets[via];
    this.sockets[via] = `${socket}'`;
    this.step({ type: 'socket-closed', socket });
  }

  silence({ via }) {
    this.silent.add(this.sockets[via]);
  }

  hangUp({ back }) {
    const call = this.calls.at(-back);
    if (call) this.step({ type: 'hung-up', ...call });
  }

  /** Without a tick, the next command is the first to meet what fell due. */
  pass({ ms, ticks }) {
    this.nowMs += ms;
    if (ticks) this.step({ type: 'tick' });
  }

  rebuild() {
    this.real.rebuild();
    this.model.loseMemory();
  }

  idAt(age) {
    return `id${this.lastId - age}`;
  }

  ask(via, request, modelRequest = request) {
    const from = { socket: via === null ? null : this.sockets[via], ref: ++this.lastRef };
    this.silent.delete(from.socket);
    this.step({ type: 'request', from, request }, { type: 'request', from, request: modelRequest });
  }

  step(command, modelCommand = command) {
    const world = { nowMs: this.nowMs, isLive: this.isLive, maxIdsPerSocket: IDS_PER_SOCKET };
    const { sends, holders, wakeAtMs } = this.real.step(command, world);
    for (const { message } of sends) {
      this.seen.add([message.status, message.reason].filter(Boolean).join(' '));
      if (!('fence' in message)) continue;
      ok(
        holders.some(({ kind, item }) => kind === 'put' && item.id === message.id),
        'A lease was confirmed with no write.',
      );
      if (message.fence > (this.fences.at(-1) ?? 0)) this.fences.push(message.fence);
    }
    const countFences = (name, value) => {
      if (name === 'fence') return this.fences.indexOf(value) + 1;
      return name === 'message' && typeof value === 'string' ? undefined : value;
    };
    deepStrictEqual(this.heard(sends, countFences), this.heard(this.model.step(modelCommand, this.nowMs)));
    deepStrictEqual(wakeAtMs, this.model.wakeAtMs);
  }

  /** What reaches anyone. Order counts within one request's replies; the fences show the order of grants. */
  heard(sends, replacer = undefined) {
    const name = ({ ref, message }) => `${ref ?? message.id}`;
    const reachable = sends.filter(({ socket }) => socket === null || this.sockets.includes(socket));
    return JSON.parse(JSON.stringify(reachable, replacer)).sort((a, b) => name(a).localeCompare(name(b)));
  }
}

test('the core says and stores what a naive model of the rules does', async () => {
  const seen = new Set();
  await fc.assert(
    fc.property(fc.array(action, { maxLength: 80, size: 'max' }), (actions) => {
      const twins = new Twins(seen);
      for (const each of actions) {
        twins[each.type](each);
        if (each.type !== 'pass') twins.ask(null, { op: 'status' });
      }
      while (twins.model.wakeAtMs !== null)
        twins.pass({ ms: twins.model.wakeAtMs - twins.nowMs, ticks: true });
      deepStrictEqual(twins.real.rows, { holders: new Map(), waiters: new Map() });
    }),
    { seed: SEED, numRuns: RUNS },
  );
  expect([...seen].sort(), 'the runs reach every answer').toEqual([
    'done',
    'invalid',
    'locked',
    'lost expired',
    'lost forced',
    'not_held',
    'not_held expired',
    'not_held forced',
    'ok',
    'queue_full',
    'queued',
    'released',
    'renewed',
    'timeout',
  ]);
});
