import { expect, test, vi } from 'vitest';
import { createLocks, edge, failover, memory, quorum } from '../../sdk/index.ts';
import { reservePort } from '../support/reserve-port.ts';

const client = (options = {}) => createLocks({ backend: memory(), ...options });
const unreachable = async () =>
  edge({ url: `http://127.0.0.1:${await reservePort()}`, token: 't', timeoutMs: 100 });

test('a herd runs the work until it succeeds, and each caller gets its own copy', async () => {
  await using locks = client();
  const work = vi.fn(({ attempt }) => {
    if (attempt === 1) throw new Error('declined');
    return { at: new Date(0), attempt };
  });
  const [first, ...rest] = await Promise.allSettled([1, 2, 3, 4].map(() => locks.once('k', work)));
  expect(first.reason.message).toBe('declined');
  expect(rest.map(({ value }) => value)).toEqual(Array(3).fill({ at: new Date(0), attempt: 2 }));
  expect(new Set(rest.map(({ value }) => value)).size).toBe(3);
  expect(work).toHaveBeenCalledTimes(2);
});

test.each([
  ['too large', 'x'.repeat(40_000), undefined],
  ['not copyable', () => {}, undefined],
  ['refused by its encoder', 1, { encode: () => Promise.reject(new Error('no')), decode: Number }],
])('a result that is %s still marks the key as done', async (_, result, share) => {
  await using locks = client();
  expect(await locks.once('k', () => result, { share })).toBe(result);
  await expect(locks.once('k', expect.unreachable)).rejects.toThrow(
    /succeeded already, but its result was not stored/,
  );
});

test('a success after a lost lease is stored, unless the key was taken since', async () => {
  await using locks = client();
  const lose =
    (key, then) =>
    async ({ signal }) => {
      await locks.forceRelease(key);
      expect(signal.aborted).toBe(true);
      await then?.();
      return 'receipt';
    };
  expect(await locks.once('a', lose('a'))).toBe('receipt');
  expect(await locks.once('a', expect.unreachable)).toBe('receipt');
  const overtaken = locks.once(
    'b',
    lose('b', () => locks.once('b', () => 'other')),
  );
  await expect(overtaken).rejects.toMatchObject({ code: 'lease_lost', value: 'receipt' });
  expect(await locks.once('b', expect.unreachable)).toBe('other');
});

test('in an outage, once takes no fallback and no failsafe, and throttle takes both', async () => {
  await using locks = client({ backend: await unreachable(), fallback: memory(), failsafe: 'grant' });
  await expect(locks.once('k', expect.unreachable)).rejects.toMatchObject({ code: 'unavailable' });
  const terms = { rate: 1, perMs: 60_000, waitMs: 0 };
  await locks.throttle('k', terms);
  await expect(locks.throttle('k', terms)).rejects.toMatchObject({
    code: 'timeout',
    retryAfterMs: expect.any(Number),
  });
  await using open = client({ backend: await unreachable(), failsafe: 'grant' });
  await expect((await open.throttle('k', terms)).settle(5)).resolves.toBeUndefined();
});

test('a quorum refuses once and throttle, and failover asks only the home of the key', async () => {
  const members = [await unreachable(), await unreachable(), await unreachable()];
  await using strict = client({ backend: quorum(members), fallback: memory() });
  await expect(strict.once('k', expect.unreachable)).rejects.toThrow('A quorum cannot serve once');
  await expect(strict.throttle('k', { rate: 1, perMs: 1 })).rejects.toThrow('A quorum cannot serve throttle');
  await using spread = client({ backend: failover(members) });
  await expect(spread.once('k', expect.unreachable)).rejects.toThrow(/^Lock "k": Could not reach/);
});

test('a nested call borrows the lease of a once, but a once never borrows', async () => {
  await using locks = client({ reentrant: true });
  expect(await locks.once('a', () => locks.withLock('a', () => 1))).toBe(1);
  const nested = locks.withLock('b', () => locks.once('b', expect.unreachable));
  await expect(nested).rejects.toMatchObject({ code: 'invalid' });
});

test.each([
  [(locks) => locks.once('k', () => {}, { limit: 2 }), 'unknown field "limit"'],
  [(locks) => locks.once('k', () => {}, { retainMs: 31 * 86_400_000 }), 'retainMs must be'],
  [(locks) => locks.throttle('k', { rate: 5, perMs: 1, cost: 6 }), 'cost must be at most rate'],
  [(locks) => locks.throttle('k', { rate: 5 }), 'perMs is required'],
  [(locks) => locks.setLimit('k'), 'limit must be'],
  [(locks) => locks.acquire('k', { headStartMs: 60_001 }), 'headStartMs must be'],
])('bad input %# is refused by name', async (call, message) => {
  await using locks = client();
  await expect(call(locks)).rejects.toMatchObject({
    code: 'invalid',
    message: expect.stringContaining(message),
  });
});
