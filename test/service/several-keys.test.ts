import { expect, test } from 'vitest';
import { HOUR_MS, newKey } from '../support/wire.ts';
import { refusal, served } from './served.ts';

const { post, send, status, untilWaiting } = await served();
const hold = (key) => post('acquire-for-me', { key, ttlMs: HOUR_MS });
const holdersOf = async (key) => (await status(key)).holders;
function keysEndingIn(...ends) {
  const stem = newKey();
  return ends.map((end) => stem + end);
}

test('acquire-all gives a lease on each key, and its reply renews and releases them all', async () => {
  const [a, b] = keysEndingIn('a', 'b');
  const all = await post('acquire-all', { keys: [b, { key: a, limit: 3, weight: 2 }, b], owner: 'ann' });
  const lease = { id: expect.any(String), fence: expect.any(Number) };
  const leases = [a, b].map((key) => ({ key, ...lease }));
  expect(all).toEqual({ status: 'locked', leases, ttlMs: 10_000, validForMs: expect.any(Number) });
  expect(all.validForMs).toBeGreaterThan(0);
  expect(all.validForMs).toBeLessThanOrEqual(10_000);
  expect(await holdersOf(a)).toMatchObject([{ owner: 'ann', limit: 3, weight: 2 }]);

  const renewed = await post('renew', all);
  expect(renewed).toEqual({ ...all, status: 'renewed', validForMs: 10_000 });
  expect(await post('release', renewed)).toEqual({ status: 'released' });
  expect([await holdersOf(a), await holdersOf(b)]).toEqual([[], []]);
});

test('it waits in UTF-8 order, holding the keys before the busy one and none after', async () => {
  // UTF-16 would put the last two the other way round.
  const [first, busy, last] = keysEndingIn('a', '\uffff', '🔒');
  const held = await hold(busy);
  const all = post('acquire-all', { keys: [last, busy, first] });
  await untilWaiting(busy, 1);
  expect(await holdersOf(first)).toHaveLength(1);
  await expect.poll(() => holdersOf(last)).toEqual([]);
  await post('release', held);
  expect((await all).leases.map(({ key }) => key)).toEqual([first, busy, last]);
});

test('it keeps its keys alive through a wait longer than their TTL', async () => {
  const [a, b] = keysEndingIn('a', 'b');
  const held = await hold(b);
  const all = post('acquire-all', { keys: [a, b], ttlMs: 5000 });
  await untilWaiting(b, 1);
  const [{ fence }] = await holdersOf(a);
  await expect.poll(async () => (await holdersOf(a))[0].heldMs, { interval: 250 }).toBeGreaterThan(5000);
  await post('release', held);
  expect((await all).leases[0]).toMatchObject({ key: a, fence });
  expect(await post('renew', await all)).toMatchObject({ status: 'renewed' });
});

test.for([
  [{ waitMs: 0 }, 409, 'timeout'],
  [{ waitMs: 100 }, 409, 'timeout'],
  [{ maxQueue: 0 }, 429, 'queue_full'],
])('when it fails with %j, it gives every key back in spite of minHoldMs', async ([options, code, why]) => {
  const [a, b, c] = keysEndingIn('a', 'b', 'c');
  await hold(b);
  const reply = await send('acquire-all', {
    keys: [a, b, c],
    ttlMs: HOUR_MS,
    minHoldMs: HOUR_MS,
    ...options,
  });
  expect(reply).toEqual(refusal(code, why, b));
  await expect.poll(async () => [await holdersOf(a), await holdersOf(c)]).toEqual([[], []]);
  await untilWaiting(b, 0);
});

test('callers that name the same keys in opposite orders take turns', async () => {
  const keys = keysEndingIn('a', 'b', 'c');
  let inside = 0;
  async function takeTurn(_, index) {
    const all = await post('acquire-all', { keys: index % 2 ? keys : keys.toReversed(), ttlMs: HOUR_MS });
    expect([all.status, ++inside]).toEqual(['locked', 1]);
    await status(keys[0]);
    inside--;
    await post('release', all);
  }
  await Promise.all(Array.from({ length: 8 }, takeTurn));
});

test('one lost lease fails a renewal by name, and a release still frees the rest', async () => {
  const [a, b] = keysEndingIn('a', 'b');
  const all = await post('acquire-all', { keys: [a, b], ttlMs: HOUR_MS });
  await post('force-release', { key: a });
  const lost = { ...refusal(410, 'not_held', a), reason: 'forced' };
  expect(await send('renew', all)).toEqual(lost);
  expect(await send('release', all)).toEqual(lost);
  expect(await holdersOf(b)).toEqual([]);
});

test('with each, a renewal answers for every lease, in the order given', async () => {
  const [a, b, c] = keysEndingIn('a', 'b', 'c');
  const held = await Promise.all([hold(c), post('acquire-for-me', { key: a }), hold(b)]);
  await post('force-release', { key: b });
  const leases = held.map(({ key, id }) => ({ key, id }));
  expect(await post('renew', { leases, each: true, waitMs: 30_000 })).toMatchObject({
    status: 'ok',
    results: [
      { status: 'renewed', key: c, fence: held[0].fence, ttlMs: HOUR_MS },
      { status: 'renewed', key: a, fence: held[1].fence, ttlMs: 10_000 },
      { status: 'not_held', reason: 'forced' },
    ],
  });
  expect(await send('renew', { leases, waitMs: 1000 })).toMatchObject(refusal(400, 'invalid', 'each'));
});
