import { expect, vi } from 'vitest';
import { memory } from '../../sdk/index.ts';
import { failsWith } from '../support/lock-checks.ts';
import { ownersIn } from '../support/watch-checks.ts';
import { advance, follow, inTime, test } from './clock-test.ts';

test('memory pushes every change at once, an expiry too', async ({ client, key }) => {
  const locks = client({ backend: memory() });
  const watch = locks.watch(key);
  await watch.next();
  await locks.acquire(key, { owner: 'dying', ttlMs: 5000, autoRenew: false });
  expect(ownersIn((await watch.next()).value)).toEqual(['dying']);
  const next = follow(watch.next());
  await advance(4999);
  expect(next.state).toBe('pending');
  await advance(1);
  expect(next.value.value.holders).toEqual([]);
});

test('a slow reader gets only the latest status, and none if the holders are the same again', async ({
  locks,
  rival,
  key,
}) => {
  const watch = locks.watch(key);
  await watch.next();
  await rival.withLock(key, () => {});
  const first = follow(watch.next());
  await advance(0);
  expect(first.state).toBe('pending');
  await (await rival.acquire(key, { owner: 'first' })).release();
  await rival.withLock(key, () => {}, { owner: 'second' });
  await rival.acquire(key, { owner: 'third' });
  expect([first.value, await watch.next()].map(({ value }) => ownersIn(value))).toEqual([
    ['first'],
    ['third'],
  ]);
});

test('a watch cannot start in an outage, but one that has started outlasts it', async ({
  backend,
  locks,
  rival,
  key,
}) => {
  await rival.acquire(key, { ttlMs: 5000 });
  const watch = locks.watch(key);
  await watch.next();
  const next = follow(watch.next());
  backend.setReachable(false);
  await failsWith(inTime(locks.watch(key).next()), 'unavailable', key);
  await advance(60_000);
  expect(next.state).toBe('pending');
  backend.setReachable(true);
  await advance(10_000);
  expect(next.value.value.holders).toEqual([]);

  // It pushes again, so this needs no time.
  await rival.acquire(key, { owner: 'next' });
  expect(ownersIn((await watch.next()).value)).toEqual(['next']);
});

test('a watch that has ended leaves no timer', async ({ backend, locks, key }) => {
  const watch = locks.watch(key);
  await watch.next();
  backend.setReachable(false);
  await advance(5000);
  expect(vi.getTimerCount()).toBeGreaterThan(0);
  await watch.return();
  await advance(1000);
  expect(vi.getTimerCount()).toBe(0);
});
