import { expect } from 'vitest';
import { failsWith } from '../support/lock-checks.ts';
import { untilOwners } from '../support/watch-checks.ts';
import { test } from './service-test.ts';

test('after its first reply from serve, a client sends everything on one socket', async ({
  proxy,
  proxied,
  key,
}) => {
  const locks = proxied();
  await locks.inspect(key);
  await Promise.all(
    Array.from({ length: 500 }, (_, at) => locks.withLock(key + (at % 250), (lease) => lease.renew())),
  );
  expect(await locks.once(key, () => 1)).toBe(1);
  await locks.throttle(key, { rate: 1, perMs: 1000 });
  expect(proxy.requests.map((line) => line.split(/[ ?]/)[1])).toEqual(['/v1/status', '/v1/socket']);
});

test('when that socket is cut, its holders, waiters and watches all carry on', async ({
  proxy,
  proxied,
  direct,
  events,
  key,
}) => {
  const locks = proxied();
  await locks.inspect(key);
  const mine = await locks.acquire(`${key}-mine`);
  const theirs = await direct.acquire(key);
  const queued = Promise.withResolvers();
  const waiting = locks.acquire(key, { owner: 'waiter', onQueued: queued.resolve });
  const watch = locks.watch(key);
  await Promise.all([queued.promise, watch.next()]);

  proxy.cut();
  await theirs.release();
  await untilOwners(watch, ['waiter']);
  expect((await waiting).fence).toBeGreaterThan(theirs.fence);
  await mine.renew();
  expect(events).toEqual([]);
  await direct.forceRelease(mine.key);
  await expect.poll(() => mine.signal.aborted).toBe(true);
  await failsWith(mine.renew(), 'lease_lost');
});
