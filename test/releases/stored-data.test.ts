import { mkdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from 'vitest';
import { lineUp, untilCrowd } from '../support/lock-checks.ts';
import { test } from '../support/lock-test.ts';
import { clientOf, edgeOf, LONG_MS, TRANSPORTS } from './release-test.ts';
import { bothWays, head, releases } from './releases.ts';

const olds = await releases();

/** Leaves a lease of each kind behind, and returns a check that another client finds them all. */
async function leaveLeases(writer) {
  const mutex = await writer.acquire('mutex é🔒', { owner: 'web-1' });
  const heavy = await writer.acquire('slots', { limit: 3, weight: 2 });
  const readers = [
    await writer.acquire('read', { shared: true }),
    await writer.acquire('read', { shared: true }),
  ];
  const tickets = [mutex, heavy, ...readers].map((lease) => lease.detach());
  await writer.withLock('cron', () => {}, { minHoldMs: LONG_MS });
  const lastFence = await writer.withLock('free', ({ fence }) => fence);
  await writer.close();

  return async (reader) => {
    const holdersOf = async (key) => (await reader.inspect(key)).holders;
    const [holder] = await holdersOf(mutex.key);
    expect(holder).toMatchObject({ fence: mutex.fence, owner: 'web-1', weight: 1, limit: 1 });
    expect(holder.expiresInMs).toBeGreaterThan(LONG_MS / 2);
    expect(holder.expiresInMs).toBeLessThanOrEqual(LONG_MS);
    expect(await holdersOf('slots')).toMatchObject([{ fence: heavy.fence, weight: 2, limit: 3 }]);
    expect(await holdersOf('read')).toMatchObject(readers.map(({ fence }) => ({ fence, limit: null })));
    for (const key of [mutex.key, 'slots', 'read', 'cron']) expect(await reader.tryAcquire(key)).toBeNull();
    expect((await reader.acquire('free')).fence).toBeGreaterThan(lastFence);

    for (const ticket of tickets) expect(await (await reader.resume(ticket)).release()).toBe(true);
    for (const { key, fence } of [mutex, heavy, readers[1]]) {
      expect((await reader.tryAcquire(key)).fence).toBeGreaterThan(fence);
    }
  };
}

for (const old of olds) {
  test(`a data folder of ${old.name} opens with its leases`, async ({ folder, onTestFinished }) => {
    let service = await old.serve({ dataDir: folder });
    onTestFinished(() => service.stop());
    const expectLeases = await leaveLeases(clientOf(old, { backend: edgeOf(old, service) }));
    await service.stop();

    service = await head.serve({ dataDir: folder });
    await expectLeases(clientOf(head, { backend: edgeOf(head, service) }));
  });

  test(`a SQLite file of ${old.name} opens with its leases`, async ({ folder }) => {
    const path = join(folder, 'locks.db');
    const expectLeases = await leaveLeases(clientOf(old, { backend: old.sqlite({ path }) }));
    await expectLeases(clientOf(head, { backend: head.sqlite({ path }) }));
  });

  test(`clients of ${old.name} hold and wait through an upgrade`, async ({ folder, onTestFinished }) => {
    let service = await old.serve({ dataDir: folder });
    onTestFinished(() => service.stop());
    const scenes = [];
    for (const key of TRANSPORTS) {
      const locks = clientOf(old, { backend: edgeOf(old, service, { transport: key }) });
      const lease = await locks.acquire(key);
      const [waiter] = await lineUp(locks, key, () => locks.acquire(key, { waitMs: LONG_MS }));
      scenes.push({ key, locks, lease, waiter });
    }

    await service.stop();
    service = await head.serve(service);

    for (const { key, locks, lease, waiter } of scenes) {
      await untilCrowd(locks, key, { holding: 1, waiting: 1 });
      await lease.renew();
      expect(await lease.release()).toBe(true);
      expect((await waiter).fence).toBeGreaterThan(lease.fence);
      await locks.close();
    }
  });

  test(`the token that ${old.name} kept in its folder still works`, async ({ folder, onTestFinished }) => {
    // An empty HERDLOCK_TOKEN counts as none.
    let service = await old.serve({ dataDir: folder, token: '' });
    onTestFinished(() => service.stop());
    const token = readFileSync(join(folder, 'token'), 'utf8').trim();
    await service.stop();

    service = await head.serve({ dataDir: folder, token: '' });
    const locks = clientOf(old, { backend: edgeOf(old, { url: service.url, token }) });
    expect(await locks.withLock('key', ({ scope }) => scope)).toBe('global');
  });

  test(`a folder that ${old.name} is serving is refused`, async ({ folder, onTestFinished }) => {
    onTestFinished((await old.serve({ dataDir: folder })).stop);
    const second = head.serve({ dataDir: folder }).then((service) => service.stop());
    await expect(second).rejects.toThrow(/"code":69.*in use/);
  });
}

for (const { first, second } of bothWays(olds)) {
  test(`a process of ${second.name} wakes when one of ${first.name} leaves the default file`, async ({
    folder,
    onTestFinished,
  }) => {
    const run = (version, ...args) => {
      const command = version.herdlock(args, {
        TMPDIR: folder,
        HERDLOCK_TMPDIR: folder,
        NODE_ENV: 'development',
      });
      onTestFinished(command.kill);
      return command;
    };
    const printFence = [
      process.execPath,
      '-e',
      'console.log(process.env.HERDLOCK_FENCE); process.stdin.resume()',
    ];
    // An old `run` uses the default file by itself, and this one must be told to.
    const file = (version) => (version === head ? ['--sqlite', defaultFile] : []);
    const defaultFile = join(folder, `herdlock-${process.geteuid()}`, 'locks.db');
    mkdirSync(dirname(defaultFile), 0o700);
    const job = ['job', '--ttl', '10m', '--wait', 'forever', '--', ...printFence];
    const holder = run(first, 'run', ...file(first), ...job);
    const fence = Number(await holder.firstLine());
    const waiter = run(second, 'run', ...file(second), ...job);
    const status = async () => JSON.parse((await run(first, 'status', 'job', '--json').ended).stdout);
    await expect.poll(status).toMatchObject({ holders: [{ fence }], waiting: 1 });

    holder.stdin.end();
    expect(Number(await waiter.firstLine())).toBeGreaterThan(fence);
    waiter.stdin.end();
    for (const { ended } of [holder, waiter]) expect(await ended).toMatchObject({ code: 0 });
  });
}
