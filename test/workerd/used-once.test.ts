// The figures in docs/deployment.md for a key that is used once.
import { env } from 'cloudflare:workers';
import { expect, test, vi } from 'vitest';
import { KeyLog } from '../../src/server/key/key-log.ts';
import { keyObject } from './key-object.ts';

test.for([
  [10_000, 0],
  [10_000, 900],
  [10_000, 4900],
])(
  'with ttlMs %d and %d ms of work, it costs four rows and one alarm, from first to last',
  async ([ttlMs, workMs]) => {
    const lock = keyObject(undefined, env.BOARD);
    const writes = [];
    await lock.inside((storage) => {
      for (const [owner, name] of [
        [storage.kv, 'put'],
        [storage, 'setAlarm'],
        [storage, 'deleteAll'],
      ]) {
        const write = owner[name].bind(owner);
        vi.spyOn(owner, name).mockImplementation((...args) => writes.push(name) && write(...args));
      }
    });
    // In one event, so that however slow the machine is, the board's real timer cannot come between the two.
    const held = await lock.inside(async (_, object) => {
      const call = async (request) =>
        (
          await object.fetch(
            new Request('https://object/', { method: 'POST', body: JSON.stringify(request) }),
          )
        ).json();
      const reply = await call({ op: 'acquire-for-me', id: 'the-only-lease-of-this-key', ttlMs });
      lock.clock.nowMs += workMs;
      await call({ op: 'release', id: reply.id });
      return reply;
    });

    const { alarmAtMs } = await lock.stored();
    expect(alarmAtMs - lock.clock.nowMs).toBeGreaterThanOrEqual(300_000);
    lock.clock.nowMs = alarmAtMs;
    await lock.ring();
    expect(writes).toEqual(['put', 'setAlarm', 'put', 'deleteAll']);
    expect(await lock.stored()).toEqual({ rows: {}, alarmAtMs: null });
    expect((await lock.post('acquire-for-me')).fence).toBeGreaterThan(held.fence);
  },
);

test('a waiter that comes after all brings the alarm forward to the end of the lease', async () => {
  const lock = keyObject();
  await lock.post('acquire-for-me', { ttlMs: 1000 });
  await lock.evict();
  await lock.join();
  expect((await lock.stored()).alarmAtMs).toBe(lock.clock.nowMs + 1000);
});

test('a lone holder on a socket has an alarm at its end, since it must be told', async () => {
  const lock = keyObject();
  await lock.join({ ttlMs: 1000 });
  expect((await lock.stored()).alarmAtMs).toBe(lock.clock.nowMs + 1000);
});

test('a lease whose end is noticed late is logged with its true length', () => {
  const lines = [];
  const holder = { owner: 'ann', fence: 1, grantedAtMs: 5000, expiresAtMs: 6000 };
  new KeyLog((line) => lines.push(line), Date.now).stepped(
    'k',
    { losses: [{ holder, reason: 'expired' }], waiters: [] },
    315_000,
  );
  expect(lines).toMatchObject([{ event: 'expired', heldMs: 1000 }]);
});
