import { expect, test, vi } from 'vitest';
import { newId } from '../support/wire.ts';
import { keyObject } from './key-object.ts';

/** Makes the object's `nth` write from now throw. */
function failWrite(lock, nth = 1) {
  return lock.inside(({ kv }) => {
    const put = kv.put.bind(kv);
    let writes = 0;
    vi.spyOn(kv, 'put').mockImplementation((...row) => {
      if (++writes === nth) throw new Error('disk full');
      put(...row);
    });
  });
}

async function plant(lock, rows) {
  await lock.inside(({ kv }) => {
    for (const [name, row] of Object.entries(rows)) kv.put(name, row);
  });
  await lock.evict();
}

test('a grant that could not be stored is not given, and can be asked for again', async () => {
  const lock = keyObject();
  const id = newId();
  await failWrite(lock);
  expect(await lock.post('acquire-for-me', { id })).toMatchObject({ status: 'unavailable' });
  expect((await lock.status()).holders).toEqual([]);
  expect(await lock.post('acquire-for-me', { id })).toMatchObject({ status: 'locked' });
});

test('a key whose only write failed is emptied too', async () => {
  const lock = keyObject();
  await failWrite(lock);
  await lock.post('acquire-for-me');
  lock.clock.nowMs += 600_000;
  await lock.ring();
  expect(await lock.tables()).toEqual([]);
});

test('a renewal that could not be stored adds no time', async () => {
  const lock = keyObject();
  const holder = await lock.join();
  lock.clock.nowMs += 4000;
  await failWrite(lock);
  expect(await holder.ask('renew', { id: holder.reply.id })).toMatchObject({ ref: 2, status: 'unavailable' });
  expect((await lock.status()).holders).toMatchObject([{ expiresInMs: 6000 }]);
});

test('a hand-over that fails half-way is undone whole, and its waiters keep their places', async () => {
  const lock = keyObject();
  const held = await lock.post('acquire-for-me');
  const readers = [await lock.join({ shared: true }), await lock.join({ shared: true })];
  await failWrite(lock, 2);
  expect(await lock.post('release', held)).toMatchObject({ status: 'unavailable' });
  expect(await lock.status()).toMatchObject({ holders: [{ fence: held.fence }], waiting: 2 });
  for (const reader of readers) expect(await reader.say('ping')).toBe('pong');

  expect(await lock.post('release', held)).toEqual({ status: 'released' });
  const [first, second] = await Promise.all(readers.map((reader) => reader.next()));
  expect(second.fence).toBeGreaterThan(first.fence);
});

test('an alarm whose write fails is tried again, and a waiter over HTTP is told to ask again', async () => {
  const lock = keyObject();
  await lock.post('acquire-for-me', { ttlMs: 1000 });
  const waiter = await lock.join();
  const overHttp = lock.post('acquire-for-me');
  await expect.poll(async () => (await lock.status()).waiting).toBe(2);
  await failWrite(lock);
  lock.clock.nowMs += 1000;
  await lock.ring();
  expect(await overHttp).toMatchObject({ status: 'unavailable' });
  expect(await lock.ring()).toBe(true);
  expect(await waiter.next()).toMatchObject({ status: 'locked' });
});

// Deployed keys hold rows like these. Never change them to suit the code.
const FORMAT_1 = {
  'slot:0': {
    format: 1,
    serial: 7,
    lastFence: 4_000_000_000_000_001,
    usedAtMs: 4_000_000_000_000,
    holder: {
      id: 'written-in-format-1',
      owner: 'web-3:812',
      weight: 2,
      limit: 3,
      fence: 4_000_000_000_000_001,
      ttlMs: 60_000,
      graceMs: 2000,
      minHoldMs: 5000,
      grantedAtMs: 4_000_000_000_000,
      expiresAtMs: 4_000_000_060_000,
      socket: 'a-socket-that-is-gone',
      ended: null,
    },
  },
  'slot:1': {
    format: 1,
    serial: 9,
    lastFence: 4_000_000_009_000_000,
    usedAtMs: 4_000_000_000_000,
    holder: null,
  },
};

test('rows of format 1 still open, with their holder and their last fence', async () => {
  const lock = keyObject(4_000_000_001_000);
  await plant(lock, FORMAT_1);
  const fence = 4_000_000_000_000_001;
  expect((await lock.status()).holders).toEqual([
    { owner: 'web-3:812', fence, weight: 2, limit: 3, heldMs: 1000, expiresInMs: 59_000 },
  ]);
  const id = 'written-in-format-1';
  expect(await lock.post('renew', { id })).toMatchObject({ status: 'renewed', fence, ttlMs: 60_000 });
  expect(await lock.post('acquire-for-me', { limit: 3 })).toMatchObject({ fence: 4_000_000_009_000_001 });
  await lock.post('release', { id });
  expect((await lock.status()).holders).toMatchObject([{ fence, expiresInMs: 4000 }, { weight: 1 }]);
});

test('a newer format is refused by name, and left as it is', async () => {
  const lock = keyObject();
  const rows = { ...FORMAT_1, 'slot:2': { format: 3, anything: 'else' } };
  await plant(lock, rows);
  const refusal = { status: 'unavailable', message: expect.stringMatching(/format 3.*newer release/) };
  expect(await lock.post('acquire-for-me')).toEqual(refusal);
  expect(await lock.post('force-release')).toEqual(refusal);
  expect((await lock.join()).reply).toEqual({ ref: 1, ...refusal });
  await lock.inside((_storage, object) => object.alarm());
  expect(await lock.stored()).toEqual({ rows, alarmAtMs: null });
});

test('a grant, a renewal, a release and a hand-over write one row each, and waiting writes none', async () => {
  const lock = keyObject();
  const client = await lock.join();
  const changes = () => lock.inside(({ sql }) => sql.exec('SELECT total_changes() AS n').one().n);
  async function rowsFor(op, fields) {
    const before = await changes();
    await client.ask(op, fields);
    return (await changes()) - before;
  }
  const [a, b] = [newId(), newId()];
  expect({
    release: await rowsFor('release', { id: client.reply.id }),
    grant: await rowsFor('acquire-for-me', { id: a }),
    // Nothing changes on this stopped clock, but only a write proves that the object is current.
    renewal: await rowsFor('renew', { id: a }),
    repeat: await rowsFor('acquire-for-me', { id: a }),
    refusal: await rowsFor('acquire-for-me', { waitMs: 0 }),
    wait: await rowsFor('acquire-for-me', { id: b }),
    handOver: await rowsFor('release', { id: a }),
  }).toEqual({ release: 1, grant: 1, renewal: 1, repeat: 1, refusal: 0, wait: 0, handOver: 1 });
});
