import { expect, test } from 'vitest';
import { asyncMutex } from '../../bench/systems/local.ts';
import { checkExclusion, runCycle, summarise } from '../../bench/workloads/cycles.ts';

const held = (grantedMs, leftMs, keys = ['key']) => ({ keys, askedMs: 0, grantedMs, leftMs });

async function contend(client) {
  const lane = { client, nextKeys: () => ['key'], limit: 1, hold: 'turn' } as const;
  const lanes = await Promise.all([1, 2, 3].map(async () => [await runCycle(lane), await runCycle(lane)]));
  return summarise(lanes, 1, { fromMs: 0, untilMs: Number.MAX_SAFE_INTEGER });
}

test('a lock that does not exclude gets no figures', async () => {
  await expect(contend({ acquire: async () => async () => {} })).rejects.toThrow('Exclusion broken');
});

test('a lock that excludes passes the same check', async () => {
  expect(await contend(await asyncMutex.connect())).toMatchObject({ fairness: 1 });
});

test('a semaphore may be full, but not overfull', () => {
  const full = [held(0, 10), held(1, 3), held(3, 5)];
  expect(() => checkExclusion(full, 2)).not.toThrow();
  expect(() => checkExclusion([held(4, 4), ...full], 2)).toThrow('3 held "key" at once');
});

test('holders conflict on any key that they share, and on no other', () => {
  expect(() => checkExclusion([held(0, 10, ['a', 'b']), held(1, 2, ['c'])], 1)).not.toThrow();
  expect(() => checkExclusion([held(0, 10, ['a', 'b']), held(1, 2, ['c', 'b'])], 1)).toThrow('"b"');
});
