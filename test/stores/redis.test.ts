import { expect } from 'vitest';
import { logName, writeEntry } from '../../sdk/backends/log/format.ts';
import { quorum } from '../../sdk/index.ts';
import { eventually, failsWith, lineUp } from '../support/lock-checks.ts';
import { forgettingTests } from './redis-forgetting.ts';
import { setUpTests } from './redis-set-ups.ts';
import { adminAt, another, IOREDIS, isUp } from './redis-support.ts';
import { HOUR_MS, test, withServer } from './server-test.ts';
import { PASSWORD } from './servers.ts';
import { keptForMs } from './stored-logs.ts';

withServer('redis', (server, at) => {
  const clientFor = (later, url = server.url) => adminAt(later, url);

  forgettingTests(IOREDIS, server, at);
  setUpTests(IOREDIS, server, at);

  test('a user who may only write can shorten the life of a log', async ({ open, later, key }) => {
    await clientFor(later).call(
      'ACL',
      'SETUSER',
      'narrow',
      'on',
      `>${PASSWORD}`,
      '~*',
      '+@all',
      '-pexpireat',
    );
    const locks = open(at(server.url.replace('//:', '//narrow:')));
    await locks.setLimit(key, 0);
    await locks.setLimit(key, null);
    await locks.close();
    expect(await keptForMs('redis', server.url, logName(key))).toBeLessThan(600_000);
  });

  test('a user who may not use pub/sub polls', async ({ open, later, key }) => {
    await clientFor(later).call('ACL', 'SETUSER', 'app', 'on', `>${PASSWORD}`, '~*', '+@all', '-@pubsub');
    const events = [];
    const plain = open(at());
    const limited = open(at(server.url.replace('//:', '//app:')), { onEvent: (event) => events.push(event) });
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
    expect(events.filter(({ type }) => type === 'degraded')).toMatchObject([
      { error: { code: 'forbidden' } },
    ]);
  });

  test('a log stays short, and expires after its longest lease', async ({ open, later, key }) => {
    const [locks, admin] = [open(at()), clientFor(later)];
    for (let cycles = 0; cycles < 200; cycles++) await locks.withLock(key, () => {});
    expect(await admin.zcard(`herdlock:${logName(key)}`)).toBeLessThan(300);
    expect(Math.round((await admin.pttl(`herdlock:${logName(key)}`)) / HOUR_MS)).toBe(1);
  });

  test('the index drops the logs that can have no holder', async ({ open, later, key }) => {
    const admin = clientFor(later, `${server.url}/3`);
    await admin.zadd('herdlock:index', 1, 'quiet', 2, 'long-idle');
    await open(at(`${server.url}/3`)).acquire(key);
    expect(await admin.zrange('herdlock:index', 0, -1)).toEqual(['quiet', logName(key)]);
    expect(await admin.pttl('herdlock:index')).toBe(-1);
  });

  test('a read and a probe store nothing', async ({ open, later, key }) => {
    const locks = open(at(`${server.url}/4`));
    await locks.inspect(key);
    expect(await isUp(at(`${server.url}/4`))).toBe(true);
    expect(await clientFor(later, `${server.url}/4`).dbsize()).toBe(0);
  });

  test('a cycle is two commands', async ({ open, later, key }) => {
    const { url } = await another(later);
    const [locks, admin] = [open(at(url)), clientFor(later, url)];
    await locks.withLock(key, () => {});
    await admin.config('RESETSTAT');
    for (let cycles = 0; cycles < 5; cycles++) await locks.withLock(key, () => {});
    const counts = await admin.info('commandstats');
    expect(counts).toContain('cmdstat_evalsha:calls=10,');
    expect(counts).not.toMatch(/cmdstat_(eval|subscribe|ping):/);
  });

  test("a log that was written while the clock was an hour ahead keeps the clock's pace", async ({
    open,
    later,
    key,
  }) => {
    const [admin, log] = [clientFor(later), `herdlock:${logName(key)}`];
    const position = (Date.now() + HOUR_MS) * 1000;
    await admin.zadd(log, position, `[${position},0,[],${writeEntry('earlier', 1, 0, [])}]`);
    const lease = await open(at()).acquire(key, { ttlMs: 1500, autoRenew: false });
    const { fence } = await open(at()).acquire(key, { ttlMs: 5000, waitMs: 20_000 });
    expect(fence).toBeGreaterThan(lease.fence);
    expect(await admin.pttl(log)).toBeGreaterThan(HOUR_MS);
  });

  test.for([
    ['?sslmode=require', '"sslmode"'],
    ['?ssl=maybe', "URL's ssl must be"],
    ['?ssl=true&ssl=false', '"ssl" is given twice'],
    ['?tls=true&ssl=false', 'asks for TLS'],
    ['?ssl_cert_reqs=optional', 'ssl_cert_reqs'],
    ['?ssl_ca_certs=/no/such/file', 'ssl_ca_certs'],
    ['?sentinels=a', '"sentinels"'],
    ['/shop', 'by its number'],
    ['/1?db=2', 'one database'],
  ])('a URL that ends in %s is refused by name', ([end, wording]) => {
    expect(() => at(server.url + end)).toThrow(
      expect.objectContaining({ code: 'invalid', message: expect.stringContaining(wording) }),
    );
  });

  test('a log of a newer format is refused by name, and is no outage', async ({ open, later, key }) => {
    await clientFor(later).zadd(`herdlock:${logName(key)}`, 5, '[5,0,[],{"format":3}]');
    await failsWith(open(at(), { failsafe: 'grant' }).acquire(key), 'invalid', 'has format 3');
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
