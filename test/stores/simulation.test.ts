// The real engine and client over a simulated store. STORE_SEEDS=1000 makes the random run longer.
import { expect, test } from 'vitest';
import { LockError } from '../../sdk/index.ts';
import { World } from '../simulation/world/world.ts';
import { SimulatedDatabase } from './simulated-database.ts';

const SEEDS = Number(process.env.STORE_SEEDS ?? 24);
const LIMITS = { mutex: 1, slots: 3 };

function scene(seed = 1) {
  const world = new World(seed);
  const database = new SimulatedDatabase(world);
  const { timeline } = world;
  function client(hasWakeUp = true, isBorrowed = false) {
    const machine = world.addMachine();
    return { machine, locks: database.client(machine, hasWakeUp, isBorrowed) };
  }
  /** Returns how long the call took from now, in virtual time. */
  async function timeOf(call: Promise<unknown>) {
    const fromMs = timeline.nowMs;
    await timeline.finish(call);
    return timeline.nowMs - fromMs;
  }
  return { world, timeline, database, client, timeOf, finish: (call) => timeline.finish(call) };
}

async function runSeed(seed: number) {
  const { world, timeline, database, client, finish } = scene(seed);
  const { chance } = world;
  const holding = new Set();
  const lastFences = new Map();
  const members = [];
  let isCalm = false;
  database.faultRate = chance.pick([0, 0.003, 0.02]);

  function noteGrant(key, hold) {
    if (hold.lease.signal.aborted) return;
    const others = [...holding].filter(
      (each) => each.key === key && !each.machine.isDead && !each.lease.signal.aborted,
    );
    const weight = others.reduce((sum, each) => sum + each.weight, hold.weight);
    if (weight > LIMITS[key]) timeline.violate('exclusion', `${key} is held with a weight of ${weight}`);
    if (key === 'mutex' && hold.lease.fence <= lastFences.get(key))
      timeline.violate('fences', 'a fence fell');
    lastFences.set(key, hold.lease.fence);
    holding.add(hold);
    timeline.count('grant');
  }

  async function call({ machine, locks }) {
    const key = chance.pick(['mutex', 'mutex', 'slots', 'page']);
    const stop = new AbortController();
    const cancelAbort = machine.clock.after(chance.hits(0.1) ? chance.span(1, 500) : Infinity, () =>
      stop.abort('abort'),
    );
    const options = {
      ttlMs: chance.pick([500, 3000, 10_000]),
      waitMs: chance.pick([0, 300, 20_000]),
      signal: stop.signal,
    };
    const pause = () => machine.sleep(chance.hits(0.02) ? 2000 : chance.span(1, 40));
    const weight = chance.whole(1, Math.min(2, LIMITS[key] ?? 1));
    try {
      if (key === 'page') {
        const page = await locks.singleflight(key, () => pause().then(() => 'the page'), options);
        if (page !== 'the page') timeline.violate('results', `a caller got ${page}`);
        return;
      }
      const lease = await locks.acquire(key, { ...options, limit: LIMITS[key], weight });
      const hold = { key, machine, lease, weight };
      noteGrant(key, hold);
      await pause();
      holding.delete(hold);
      await lease.release();
    } catch (error) {
      // A call whose time runs out before a slow database has found its key busy gets queue_full.
      const codes = ['timeout', 'unavailable', 'lease_lost', 'queue_full'];
      const isExpected = error instanceof LockError && codes.includes(error.code);
      if (!isExpected && error !== 'abort') timeline.crash(error);
    } finally {
      cancelAbort();
    }
  }

  function join() {
    const member = client(chance.hits(0.8));
    const keepBusy = async () => {
      while (!isCalm) await call(member).then(() => member.machine.sleep(chance.span(1, 200)));
    };
    members.push({ ...member, done: Promise.all([keepBusy(), keepBusy()]).then(() => member.locks.close()) });
  }

  const living = () => members.filter(({ machine }) => !machine.isDead);
  for (let count = chance.whole(2, 6); count > 0; count--) join();
  for (let round = 0; round < 12; round++) {
    await timeline.pass(chance.span(200, 4000));
    const { machine } = chance.pick(living());
    const fault = chance.pick(['pause', 'kill', 'cut wake-up']);
    timeline.count(fault);
    if (fault === 'pause') machine.pause(chance.span(100, 40_000));
    else if (fault === 'cut wake-up') database.cutAWakeUp();
    else {
      machine.kill();
      join();
    }
  }
  [isCalm, database.faultRate] = [true, 0];
  await finish(Promise.all(living().map(({ done }) => done)));

  const { locks } = client();
  await timeline.pass(60_000);
  for (const key of ['mutex', 'slots', 'page']) {
    expect(await finish(locks.inspect(key))).toMatchObject({ holders: [], waiting: 0 });
  }
  await finish(locks.close());
  await world.checkNothingIsLeft();
  return timeline.tally;
}

test('exclusion, fences and agreement hold through random faults, and nothing is left', {
  timeout: SEEDS * 10_000,
}, async () => {
  const seen = new Set();
  for (let seed = 1; seed <= SEEDS; seed++) {
    const tally = await runSeed(seed).catch((cause) =>
      Promise.reject(new Error(`Seed ${seed} failed.`, { cause })),
    );
    for (const name of tally.keys()) seen.add(name);
  }
  const faults = [
    'delay',
    'lost request',
    'lost reply',
    'repeat',
    'lost notification',
    'pause',
    'kill',
    'cut wake-up',
  ];
  expect([...seen]).toEqual(
    expect.arrayContaining(['grant', 'compaction', 'restart from a snapshot', ...faults]),
  );
});

async function queueBehindHolder({ client, finish, timeline }, waiters: number, options = {}) {
  const holder = client();
  const lease = await finish(holder.locks.acquire('key', options));
  const queue = [];
  while (queue.length < waiters) {
    const waiter = client();
    queue.push({ ...waiter, granted: waiter.locks.acquire('key', { waitMs: 600_000 }) });
    await timeline.pass(20);
  }
  return { holder, lease, queue };
}

test('a hand-over takes one round trip, and a waiter is quiet but for its heartbeat', async () => {
  const stage = scene();
  const { lease, queue } = await queueBehindHolder(stage, 1, { ttlMs: 600_000 });
  const before = stage.database.exchanges;
  await stage.timeline.pass(1000);
  expect(stage.database.exchanges).toBe(before);
  void lease.release();
  expect(await stage.timeOf(queue[0].granted)).toBeLessThanOrEqual(2);
});

test.for([
  [2, {}],
  [8, {}],
  [8, { ttlMs: 3000 }],
  [8, { waitMs: 3000 }],
  [8, { graceMs: 2000 }],
])('a cycle takes two round trips with %i contenders and %j', async ([contenders, options]) => {
  const { client, timeline, database } = scene();
  let cycles = 0;
  const keepBusy = async ({ locks, machine }) => {
    for (;;) await locks.withLock('key', () => machine.sleep(10).then(() => cycles++), options);
  };
  for (let count = 0; count < contenders; count++) void keepBusy(client());
  await timeline.pass(60_000, () => cycles >= 20);
  const before = database.exchanges;
  await timeline.pass(60_000, () => cycles >= 120);
  expect((database.exchanges - before) / 100).toBeCloseTo(2, 1);
});

test('after a long wait, a hand-over still takes one round trip', async () => {
  const stage = scene();
  const { lease, queue } = await queueBehindHolder(stage, 1, { ttlMs: 600_000 });
  await stage.timeline.pass(21_000);
  void lease.release();
  expect(await stage.timeOf(queue[0].granted)).toBeLessThanOrEqual(2);
});

test.for([3000, 9000])('a grant that is heard of %i ms late still ends before the next', async (lateMs) => {
  const stage = scene();
  const { lease, queue } = await queueBehindHolder(stage, 2, { ttlMs: 600_000 });
  await stage.timeline.pass(21_000);
  queue[0].machine.pause(lateMs);
  void lease.release();
  const first = await stage.finish(queue[0].granted);
  expect(first.signal.aborted).toBe(false);
  queue[0].machine.pause(600_000);
  await stage.finish(queue[1].granted);
  expect(first.signal.aborted).toBe(true);
});

test('a heartbeat whose reply is read late does not lengthen a grant', async () => {
  const { client, finish, timeline, database } = scene();
  const [holder, late, next] = [client(), client(), client()];
  const lease = await finish(holder.locks.acquire('key', { ttlMs: 600_000 }));
  const lateTurn = late.locks.acquire('key', { waitMs: 600_000 });
  await timeline.pass(1000);
  const nextTurn = next.locks.acquire('key', { waitMs: 600_000 });
  await timeline.pass(18_500);
  for (const before = database.exchanges; database.exchanges === before; ) await timeline.pass(0.1);
  late.machine.pause(4000);
  void lease.release();
  const first = await finish(lateTurn);
  late.machine.pause(600_000);
  await finish(nextTurn);
  expect(first.signal.aborted).toBe(true);
});

test.for(['forced', 'out of grace'])(
  'after a long wait, no work runs on a grant that was %s',
  async (how) => {
    const { client, finish, timeline } = scene();
    const isForced = how === 'forced';
    const [holder, late, next] = [client(), client(!isForced), client()];
    const lease = await finish(holder.locks.acquire('key', { ttlMs: 600_000 }));
    const order = [];
    const options = { waitMs: 600_000, graceMs: isForced ? undefined : 500 };
    const working = late.locks.withLock('key', () => order.push('work'), options);
    await timeline.pass(50);
    const nextTurn = next.locks.acquire('key', { waitMs: 600_000 });
    await timeline.pass(21_000);
    late.machine.pause(3000);
    await finish(lease.release());
    await timeline.pass(20);
    if (isForced) await finish(holder.locks.forceRelease('key'));
    else for (const close of [...late.machine.connections]) close();
    const successor = await finish(nextTurn);
    await timeline.pass(5000);
    order.push('release');
    await finish(successor.release());
    await finish(working);
    expect(order).toEqual(['release', 'work']);
  },
);

test('killed waiters are skipped at once', async () => {
  const stage = scene();
  const { lease, queue } = await queueBehindHolder(stage, 6);
  for (const { machine } of queue.slice(0, 5)) machine.kill();
  void lease.release();
  expect(await stage.timeOf(queue[5].granted)).toBeLessThan(10);
});

test('a killed holder costs its grace and at most 300 ms, or else its TTL', async () => {
  for (const [options, leastMs, mostMs] of [
    [{ graceMs: 0 }, 0, 300],
    [{ graceMs: 1000 }, 1000, 1300],
    [{ ttlMs: 2000 }, 1900, 2010],
  ]) {
    const stage = scene();
    const { holder, queue } = await queueBehindHolder(stage, 2, options);
    holder.machine.kill();
    const tookMs = await stage.timeOf(queue[0].granted);
    expect([tookMs > leastMs, tookMs < mostMs], `${tookMs} ms`).toEqual([true, true]);
  }
});

test("a newcomer's one try gets past a killed holder that had no grace", async () => {
  const stage = scene();
  const { holder } = await queueBehindHolder(stage, 0, { graceMs: 0 });
  holder.machine.kill();
  expect(await stage.finish(stage.client().locks.tryAcquire('key'))).not.toBeNull();
});

test('on top of dead connections, a blip is no outage whenever it comes', async () => {
  const gaveUp = [];
  for (let afterMs = 1; afterMs < 3000; afterMs += 100) {
    const { timeline, client, finish } = scene(afterMs);
    const { locks, machine } = client();
    await finish(locks.withLock('key', () => {}));
    machine.connectionsDiedAtMs = timeline.nowMs;
    timeline.after(afterMs, () => {
      machine.silentUntilMs = timeline.nowMs + 1400;
    });
    await finish(locks.tryAcquire('key').catch(() => gaveUp.push(afterMs)));
  }
  expect(gaveUp).toEqual([]);
});

test('a database that stays silent is given up within a timeout and a half', async () => {
  const { client, timeOf } = scene();
  const { locks, machine } = client();
  await timeOf(locks.withLock('key', () => {}));
  machine.silentUntilMs = Infinity;
  const failing = expect(locks.tryAcquire('key')).rejects.toMatchObject({ code: 'unavailable' });
  const tookMs = await timeOf(failing);
  expect(tookMs).toBeGreaterThanOrEqual(2500);
  expect(tookMs).toBeLessThan(3000);
});

test.each([200, 2700, 3200, 5200])(
  'a close %d ms into a call to a silent database is bounded, and leaves nothing open',
  async (afterMs) => {
    const { timeline, database, client, timeOf } = scene();
    const { locks, machine } = client();
    await timeOf(locks.withLock('key', () => {}));
    machine.silentUntilMs = Infinity;
    locks.acquire('key').catch(() => {});
    await timeline.pass(afterMs);
    // The call's own request takes a timeout and a half, and its clean-up one more.
    expect(await timeOf(locks.close())).toBeLessThan(Math.max(0, 5000 - afterMs) + 500);
    for (let step = 0; step < 50; step++) {
      expect(database.openStores).toBe(0);
      await timeline.pass(200);
    }
    expect(machine.timers).toBe(0);
  },
);

test("a silent database is probed on only one connection of the application's pool at a time", async () => {
  const { timeline, database, client, timeOf } = scene();
  const { locks, machine } = client(true, true);
  await timeOf(locks.withLock('key', () => {}));
  machine.silentUntilMs = Infinity;
  locks.acquire('key').catch(() => {});
  let mostProbes = 0;
  for (let step = 0; step < 50; step++) {
    await timeline.pass(200);
    mostProbes = Math.max(mostProbes, database.openStores - 1);
  }
  expect(mostProbes).toBe(1);
});

test('a lease of a day that is not renewed keeps its log', async () => {
  const { client, finish, timeline } = scene();
  const ticket = (await finish(client().locks.acquire('key', { ttlMs: 86_400_000 }))).detach();
  await timeline.pass(80_000_000);
  (await finish(client().locks.resume(ticket))).detach();
  await timeline.pass(80_000_000);
  expect(await finish(client().locks.tryAcquire('key'))).toBeNull();
});

test('a waiter that slept through compactions still gets the result that it was waiting for', async () => {
  const { client, finish, timeline, database } = scene();
  const [worker, sleeper] = [client(), client(false)];
  const { lease } = await finish(worker.locks.acquireForAny('key'));
  const waiting = sleeper.locks.acquireForAny('key');
  await timeline.pass(20);
  sleeper.machine.pause(10_000);
  await finish(lease.complete('the result'));
  for (let cycles = 0; cycles < 300; cycles++) await finish(worker.locks.withLock('key', () => {}));
  expect([...database.logs.values()][0].entries.length).toBeLessThan(300);
  expect(await finish(waiting)).toEqual({ status: 'done', value: 'the result' });
});

test("a cycle's traffic does not grow from 32 waiters to 1,000", async () => {
  async function bytesPerCycle(waiters: number) {
    const { client, timeline, database } = scene();
    const clients = Array.from({ length: 32 }, () => client());
    let cycles = 0;
    const keepBusy = async (locks) => {
      for (;;) await locks.withLock('key', () => cycles++);
    };
    for (let at = 0; at < waiters; at++) void keepBusy(clients[at % 32].locks);
    await timeline.pass(60_000, () => cycles >= 100);
    const before = database.bytes;
    await timeline.pass(60_000, () => cycles >= 1100);
    expect(cycles).toBeGreaterThanOrEqual(1100);
    return (database.bytes - before) / 1000;
  }
  expect((await bytesPerCycle(1000)) / (await bytesPerCycle(32))).toBeLessThan(1.25);
});
