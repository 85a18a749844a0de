import { expect, test } from 'vitest';
import { MAX_BOARD_KEYS } from '../../src/server/board/board.ts';
import { HOUR_MS } from '../support/wire.ts';
import { deployment, pass } from './deployment.ts';

const DAY = { ttlMs: 24 * HOUR_MS, waitMs: 24 * HOUR_MS };
const TEN_MINUTES_MS = 600_000;

test.each([10_000, 60_000, DAY.ttlMs])(
  'quick cycles with a TTL of %i ms cost no report or timer, and only a long one costs an alarm now and then',
  async (ttlMs) => {
    const writes = [];
    for (const hasBoard of [false, true]) {
      const { key, network } = deployment({ hasBoard });
      for (const pauseMs of [0, 10, 2000, 20_000, 90_000, TEN_MINUTES_MS].flatMap((ms) =>
        Array(10).fill(ms),
      )) {
        const lease = await key().acquire({ ttlMs });
        await pass(900);
        await key().release(lease);
        expect(key().platform.timers.size).toBe(0);
        await pass(pauseMs);
      }
      expect(network.reports).toEqual([]);
      writes.push(key().platform.writes);
    }
    // The first 30 cycles fit in five spans of ten seconds. Each of the other 30 is alone, and may cost two writes.
    expect(writes[1] - writes[0]).toBeLessThanOrEqual(ttlMs > 10_000 ? 5 + 2 * 30 : 0);
  },
);

test.each([
  ['always has a queue', 8, 0],
  ['has a queue only now and then', 2, 70],
])(
  'a key that %s reports at most once a second, and a cycle writes little more',
  async (_, contenders, restMs) => {
    const perCycle = [];
    for (const hasBoard of [false, true]) {
      const { key, network, storage } = deployment({ hasBoard });
      const endMs = Date.now() + 60_000;
      let cycles = 0;
      const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
      const loops = Array.from({ length: contenders }, async () => {
        for (; Date.now() < endMs; await sleep(restMs)) {
          const lease = await key().acquire();
          await sleep(100);
          await key().release(lease);
          cycles++;
        }
      });
      await pass(70_000);
      await Promise.all(loops);
      perCycle.push((key().platform.writes + storage.writes) / cycles);
      if (!hasBoard) continue;
      const gapsMs = network.reports.slice(1).map(({ atMs }, at) => atMs - network.reports[at].atMs);
      expect(gapsMs.length).toBeGreaterThan(20);
      expect(Math.min(...gapsMs)).toBeGreaterThanOrEqual(1000);
    }
    expect(perCycle[0]).toBeLessThan(1.05);
    expect(perCycle[1]).toBeLessThan(1.1);
  },
);

test('waiters write nothing, and once they are quiet no timer keeps the key awake', async () => {
  const { key, storage, list } = deployment();
  await key().acquire(DAY);
  await pass(11_000);
  const writes = key().platform.writes + storage.writes;
  for (let count = 0; count < 50; count++) {
    key().acquire(DAY);
    await pass(100);
  }
  await pass(1000);
  expect(key().platform.timers.size).toBe(0);
  expect(key().platform.writes + storage.writes).toBe(writes);
  expect((await list()).keys).toMatchObject([{ waiting: 50 }]);
});

test('a lease of a day is listed from its tenth second to its end, through restarts, and leaves nothing', async () => {
  const { key, storage, list, restartBoard } = deployment();
  await key().acquire({ ...DAY, owner: 'web-1' });
  await pass(2000);
  key().restart();
  await pass(7999);
  expect((await list()).keys).toEqual([]);
  await pass(10);
  for (let hour = 0; hour < 24; hour++) {
    const heldMs = hour * HOUR_MS + 10_009;
    expect((await list()).keys).toEqual([
      { key: 'key', owner: 'web-1', holding: 1, waiting: 0, heldMs, waitedMs: 0 },
    ]);
    await pass(HOUR_MS);
    key().restart();
    restartBoard();
  }
  expect((await list()).keys).toEqual([]);
  await pass(TEN_MINUTES_MS);
  expect([storage.isEmpty(), key().platform.isEmpty()]).toEqual([true, true]);
});

test.each([
  ['a fresh key', undefined],
  ['a key whose last alarm comes a moment too soon', 500],
])('a lease of %s is listed on time, even if the key crashes just after the grant', async (_, restMs) => {
  const { key, list } = deployment();
  if (restMs) {
    await key().release(await key().acquire(DAY));
    await pass(restMs);
  }
  await key().acquire(DAY);
  key().restart();
  await pass(9800);
  key().restart();
  await pass(210);
  expect((await list()).keys).toHaveLength(1);
});

test('keys that only sit out a minHoldMs give way to one that is held, also after the board has slept', async () => {
  const { key, list, restartBoard } = deployment();
  const leases = [];
  for (let count = 0; count < MAX_BOARD_KEYS + 10; count++)
    leases.push(await key(`tick:${count}`).acquire({ ...DAY, minHoldMs: HOUR_MS }));
  await pass(11_000);
  for (const [count, lease] of leases.entries()) await key(`tick:${count}`).release(lease);
  await pass(10_000);
  await list();
  restartBoard();
  await key('stuck').acquire(DAY);
  await pass(18_000);
  expect((await list('stuck')).keys).toHaveLength(1);
  const { keys, full } = await list();
  expect([keys[0].key, keys.length, full]).toEqual(['stuck', MAX_BOARD_KEYS, true]);
});

test('an idle capped key is listed through a crash, a crowd of queues and a day, until the cap is lifted', async () => {
  const { key, list, restartBoard, storage } = deployment();
  await key().call({ op: 'set-limit', limit: 0, reason: 'incident' });
  key().restart();
  await pass(10_010);
  for (let count = 0; count < 2 * MAX_BOARD_KEYS + 20; count++)
    key(`queue:${count >> 1}`).acquire({ ttlMs: 20_000, waitMs: 19_000 });
  const cap = { limit: 0, expiresInMs: null, reason: 'incident' };
  for (const ms of [2000, 24 * HOUR_MS]) {
    await pass(ms);
    expect((await list('key')).keys).toEqual([
      { key: 'key', owner: null, holding: 0, waiting: 0, heldMs: 0, waitedMs: 0, cap },
    ]);
    restartBoard();
  }
  await key().call({ op: 'set-limit', limit: null });
  await pass(TEN_MINUTES_MS);
  expect([storage.isEmpty(), key().platform.isEmpty()]).toEqual([true, true]);
});

test('a cap with an end counts down in the list, and then leaves it', async () => {
  const { key, list } = deployment();
  await key().call({ op: 'set-limit', limit: 2, forMs: 60_000 });
  await pass(3000);
  expect((await list()).keys).toMatchObject([{ cap: { limit: 2, expiresInMs: 57_000 } }]);
  await pass(60_000);
  expect((await list()).keys).toEqual([]);
});

test('a key that slept says that it is free, without being asked', async () => {
  const { key, network, storage } = deployment();
  const lease = await key().acquire(DAY);
  await pass(60_000);
  key().restart();
  network.status = 'hangs';
  await key().release(lease);
  await pass(20_000);
  expect(storage.isEmpty()).toBe(true);
});

test('a board that went to sleep after its last key left still erases itself on time', async () => {
  const { key, storage, restartBoard } = deployment();
  const lease = await key().acquire(DAY);
  await pass(11_000);
  await key().release(lease);
  await pass(11_000);
  restartBoard();
  await pass(5000);
  expect(storage.isEmpty()).toBe(true);
});

test.each(['a listing', 'the sweep'])('if the last report is lost, %s finds the truth', async (finder) => {
  const { key, network, storage, list } = deployment();
  const lease = await key().acquire(DAY);
  await pass(11_000);
  network.report = 'fails';
  await key().release(lease);
  await pass(finder === 'a listing' ? 5000 : TEN_MINUTES_MS);
  if (finder === 'a listing') expect((await list()).keys).toEqual([]);
  else expect(storage.isEmpty()).toBe(true);
});

test('a first report that fails is sent again by the alarm, so the key can sleep meanwhile', async () => {
  const { key, network, list } = deployment();
  network.report = 'fails';
  await key().acquire(DAY);
  await pass(15_000);
  expect(key().platform.timers.size).toBe(0);
  key().restart();
  network.report = 'arrives';
  await pass(30_000);
  expect((await list()).keys).toHaveLength(1);
});

test.each(['fails', 'hangs'])('while every report %s, grants come at once', async (fate) => {
  const { key, network } = deployment();
  network.report = fate;
  let lease = await key().acquire();
  for (let count = 0; count < 5; count++) {
    const next = key().acquire();
    await pass(2000);
    await key().release(lease);
    lease = await next;
    expect(lease.status).toBe('locked');
  }
  expect(network.reports).toHaveLength(1);
});

test('a key that does not answer stays listed, as stale', async () => {
  const { key, network, list } = deployment();
  await key().acquire(DAY);
  await pass(20_000);
  network.status = 'hangs';
  const [listing] = await Promise.all([list(), pass(1500)]);
  expect(listing.keys).toMatchObject([{ key: 'key', stale: true, heldMs: 21_500 }]);
});

test('a full board says so, keeps the longest queues first, and does not grow', async () => {
  const { key, storage, list } = deployment();
  for (let count = 0; count < MAX_BOARD_KEYS + 20; count++) await key(`held:${count}`).acquire(DAY);
  await pass(11_000);
  for (const waiting of [1, 3, 2])
    for (let count = 0; count <= waiting; count++) key(`queue:${waiting}`).acquire(DAY);
  await pass(1000);
  const { keys, full } = await list();
  expect(keys.slice(0, 3).map((each) => each.key)).toEqual(['queue:3', 'queue:2', 'queue:1']);
  expect([full, keys.length, storage.rows.list().size]).toEqual([true, MAX_BOARD_KEYS, MAX_BOARD_KEYS + 1]);
});

test.each([
  ['turned away', [0, 11_000]],
  ['dropped', [11_000, 0]],
])(
  'a board that has emptied says that it is full for as long as a key that it %s may be stuck',
  async (_, pausesMs) => {
    const { key, storage, list, restartBoard } = deployment();
    await key('stuck').acquire({ ttlMs: HOUR_MS });
    await pass(pausesMs[0]);
    for (let count = 0; count < 2 * MAX_BOARD_KEYS; count++)
      key(`queue:${count >> 1}`).acquire({ ttlMs: 20_000, waitMs: 19_000 });
    await pass(pausesMs[1] + TEN_MINUTES_MS);
    restartBoard();
    expect(await list()).toMatchObject({ keys: [], full: true });
    await pass(HOUR_MS);
    expect(await list()).toMatchObject({ keys: [], full: false });
    expect(storage.isEmpty()).toBe(true);
  },
);
