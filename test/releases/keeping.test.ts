import { expect } from 'vitest';
import { untilKept } from '../support/keeping.ts';
import { crowd, eventually, lineUp, NOBODY } from '../support/lock-checks.ts';
import { test } from '../support/lock-test.ts';
import { clientOf, edgeOf, sharedServices, TRANSPORTS } from './release-test.ts';
import { head, releases } from './releases.ts';

const serviceOf = sharedServices();

for (const release of await releases()) {
  test.for(TRANSPORTS)(`a client of ${release.name} recalls a kept key by %s`, async (transport, { key }) => {
    const service = await serviceOf(head);
    const keeper = clientOf(head, { backend: edgeOf(head, service) });
    const old = clientOf(release, { backend: edgeOf(release, service, { transport }) });
    const held = await untilKept(keeper, key);
    expect(await old.tryAcquire(key)).toBeNull();
    await held.release();

    const last = await untilKept(keeper, key);
    await last.release();
    const lease = await old.acquire(key);
    expect(lease.fence).toBeGreaterThan(last.fence);
    expect(await keeper.tryAcquire(key, { keepMs: 1000 })).toBeNull();
  });

  test.for(TRANSPORTS)(
    `keepMs changes nothing on the service of ${release.name} by %s`,
    async (transport, { key }) => {
      const backend = edgeOf(head, await serviceOf(release), { transport });
      const locks = clientOf(head, { backend, defaults: { keepMs: 1000 } });
      const fences = [];
      const cycle = () => locks.withLock(key, ({ fence }) => fences.push(fence));
      await Promise.all(Array.from({ length: 5 }, cycle));
      expect(await crowd(locks, key)).toEqual(NOBODY);

      const lease = await locks.acquire(key);
      const waiters = await lineUp(locks, key, cycle, cycle);
      await lease.renew();
      expect(await lease.release()).toBe(true);
      await Promise.all(waiters);
      expect(fences).toEqual([...new Set(fences)].sort((a, b) => a - b));
      expect(fences).toHaveLength(7);
    },
  );

  test(`after a rollback to ${release.name}, a local holder still holds, and fences still rise`, async ({
    key,
    folder,
  }) => {
    const before = await head.serve({ dataDir: folder });
    const keeper = clientOf(head, { backend: edgeOf(head, before) });
    const lease = await untilKept(keeper, key);
    await lease.renew();
    await before.stop();

    const after = await release.serve({ dataDir: folder, port: before.port, token: before.token });
    try {
      const old = clientOf(release, { backend: edgeOf(release, after) });
      expect(await old.tryAcquire(key)).toBeNull();
      await eventually(() => lease.renew());
      expect(await lease.release()).toBe(true);
      expect(await old.withLock(key, ({ fence }) => fence)).toBeGreaterThan(lease.fence);
    } finally {
      await after.stop();
    }
  });
}
