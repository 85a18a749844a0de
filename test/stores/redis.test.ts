import { Cluster, Redis } from 'ioredis';
import { createClient, createCluster } from 'redis';
import { expect } from 'vitest';
import { logName } from '../../sdk/backends/store/session.ts';
import { quorum } from '../../sdk/index.ts';
import { redis } from '../../sdk/redis.ts';
import { abortOf, eventually, failsWith, lineUp } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { reservePort } from '../support/reserve-port.ts';
import { HOUR_MS, test, withServer } from './server-test.ts';
import { PASSWORD, startServer } from './servers.ts';

withServer('redis', (server, at) => {
  function clientFor(later, url = server.url) {
    const client = new Redis(url);
    later(() => client.disconnect());
    return client;
  }

  async function another(later, flags) {
    const started = await startServer('redis', flags);
    later(started.stop);
    return started;
  }

  /** Only a ring can tell the second holder that it was forced out. */
  async function expectHandOverAndRing(open, client, key) {
    const [locks, rival] = [1, 2].map(() => open(redis({ client, timeoutMs: PATIENT_MS })));
    const lease = await locks.acquire(key);
    const [waiter] = await lineUp(locks, key, () => rival.acquire(key));
    await lease.release();
    const second = await waiter;
    expect(await locks.forceRelease(key)).toBe(1);
    await abortOf(second);
    await Promise.all([locks.close(), rival.close()]);
  }

  test("either driver's client works, with a key prefix too, and is left open", async ({
    open,
    later,
    key,
  }) => {
    const [first, second] = [
      new Redis(server.url, { keyPrefix: 'app:' }),
      await createClient({ url: server.url }).connect(),
    ];
    later(() => [first.disconnect(), second.destroy()]);
    for (const client of [first, second]) {
      await expectHandOverAndRing(open, client, key);
      expect(await client.ping()).toBe('PONG');
    }
  });

  test("either driver's cluster works", async ({ open, later, key }) => {
    const flags = [
      '--cluster-enabled',
      'yes',
      '--cluster-announce-ip',
      '127.0.0.1',
      '--cluster-port',
      `${await reservePort()}`,
    ];
    const { url, port } = await another(later, flags);
    const admin = clientFor(later, url);
    await admin.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16383);
    await eventually(async () => expect(await admin.call('CLUSTER', 'INFO')).toContain('cluster_state:ok'));
    const first = new Cluster([{ host: '127.0.0.1', port }], { redisOptions: { password: PASSWORD } });
    const second = await createCluster({ rootNodes: [{ url }], defaults: { password: PASSWORD } }).connect();
    later(() => [first.disconnect(), second.destroy()]);
    for (const client of [first, second]) await expectHandOverAndRing(open, client, key);
  });

  test('a user who may not use pub/sub polls', async ({ open, later, key }) => {
    await clientFor(later).call('ACL', 'SETUSER', 'app', 'on', `>${PASSWORD}`, '~*', '+@all', '-@pubsub');
    const [plain, limited] = [open(at()), open(at(server.url.replace('//:', '//app:')))];
    const lease = await plain.acquire(key);
    const [first, second] = await lineUp(
      plain,
      key,
      () => limited.acquire(key),
      () => plain.acquire(key),
    );
    await lease.release();
    await (await first).release();
    expect((await second).key).toBe(key);
  });

  test('a log stays short, and expires after its longest lease', async ({ open, later, key }) => {
    const [locks, admin] = [open(at()), clientFor(later)];
    for (let cycles = 0; cycles < 200; cycles++) await locks.withLock(key, () => {});
    expect(await admin.zcard(`herdlock:${logName(key)}`)).toBeLessThan(300);
    expect(Math.round((await admin.pttl(`herdlock:${logName(key)}`)) / HOUR_MS)).toBe(1);
  });

  test('a log of a newer format is refused by name, and is no outage', async ({ open, later, key }) => {
    await clientFor(later).zadd(`herdlock:${logName(key)}`, 5, '[5,0,[],{"format":2}]');
    await failsWith(open(at(), { failsafe: 'grant' }).acquire(key), 'invalid', 'has format 2');
  });

  test('a database number that the server lacks is refused', async ({ open, key }) => {
    await failsWith(open(at(`${server.url}/99`)).acquire(key), 'invalid', 'out of range');
  });

  test('durable is checked against the settings, and then survives a crash', async ({ open, later, key }) => {
    await failsWith(
      open(at(server.url, { durable: true })).acquire(key),
      'invalid',
      /"appendonly yes".*"appendonly no"/,
    );
    const synced = await another(later, ['--appendonly', 'yes', '--appendfsync', 'always']);
    const lease = await open(at(`${synced.url}?durable=true`)).acquire(key, { minScope: 'global' });
    await synced.kill();
    await synced.start();
    await eventually(() => lease.renew());
    expect(await open(at(synced.url)).tryAcquire(key)).toBeNull();
    const admin = clientFor(later, synced.url);
    await admin.config('SET', 'maxmemory-policy', 'allkeys-lru');
    await failsWith(open(at(`${synced.url}?durable=true`)).acquire(key), 'invalid', 'noeviction');
  });

  test('a quorum of three servers excludes with one of them dead', async ({ open, later, key }) => {
    const others = await Promise.all([another(later, []), another(later, [])]);
    const group = () => quorum([at(), at(others[0].url), at(others[1].url, { timeoutMs: 1000 })]);
    const lease = await open(group()).acquire(key);
    await others[1].kill();
    const rival = open(group());
    expect(await rival.tryAcquire(key)).toBeNull();
    expect(await lease.release()).toBe(true);
    expect(await rival.acquire(key)).toMatchObject({ scope: 'shard', fence: null });
  });
});
