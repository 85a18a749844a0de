import { expect, test } from 'vitest';
import { createLocks } from '../../sdk/index.ts';
import { testBackend } from '../../sdk/testing.ts';

test('the test backend has once, throttle, forget and setLimit, and each fails in its outage', async () => {
  const backend = testBackend();
  await using locks = createLocks({ backend });
  const terms = { rate: 5, perMs: 600_000 };
  expect([await locks.once('a', () => 1), await locks.once('a', () => 2)]).toEqual([1, 1]);
  expect([await locks.forget('a'), await locks.once('a', () => 3)]).toEqual([true, 3]);
  await locks.setLimit('b', 1);
  await locks.throttle('b', terms);
  const waiting = locks.throttle('b', { ...terms, waitMs: 3_600_000 });
  await expect.poll(async () => (await locks.inspect('b')).waiting).toBe(1);

  backend.setReachable(false);
  const calls = [waiting, locks.once('a', () => 4), locks.forget('a'), locks.setLimit('b', null)];
  const codes = await Promise.all(calls.map((call) => call.catch((error) => error.code)));
  expect(codes).toEqual(Array(4).fill('unavailable'));
});
