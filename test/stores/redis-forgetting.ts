// Every lease here lasts an hour, so no renewal finds anything out.
import { expect } from 'vitest';
import { logName } from '../../sdk/backends/log/format.ts';
import { memory } from '../../sdk/index.ts';
import { abortOf, eventually, failsWith, lineUp, untilCrowd } from '../support/lock-checks.ts';
import { adminAt, another, movableAddress, over, replicaOf } from './redis-support.ts';
import { test } from './server-test.ts';

const HIDDEN_CONFIG = ['--rename-command', 'CONFIG', ''];

/** Takes the key without waiting in its queue, and checks that the earlier holders knew by then. */
async function expectToldFirst(rival, key: string, ...leases) {
  const taken = await rival.tryAcquire(key);
  expect(leases.map(({ signal }) => signal.reason?.code)).toEqual(leases.map(() => 'lease_lost'));
  expect(taken).toMatchObject({ scope: 'shard' });
  expect(taken.fence).toBeGreaterThan(leases[0].fence);
}

/** Writes as an application's cache does, until the server has evicted the key. */
async function fillUntilEvicted(admin, name: string) {
  const value = 'x'.repeat(50_000);
  for (let count = 0; count < 5000 && (await admin.exists(name)); count++)
    await admin.set(`cache:${count}`, value, 'EX', 86_400);
  expect(await admin.exists(name)).toBe(0);
}

export function forgettingTests(driver, server, at) {
  test('after FLUSHDB, the holder is told before the key is granted again', async ({ open, later, key }) => {
    const locks = open(at());
    const [lease, other] = [await locks.acquire(key), await locks.acquire(`${key}2`)];
    await adminAt(later, server.url).flushdb();
    await expectToldFirst(open(at(), { fallback: memory() }), key, lease, other);
  });

  test('a holder is told first when the next caller is in its own client', async ({ open, later, key }) => {
    const locks = open(at());
    const lease = await locks.acquire(key);
    await adminAt(later, server.url).flushdb();
    await expectToldFirst(locks, key, lease);
  });

  test('a waiter gets a key that was flushed, after the holder is told', async ({ open, later, key }) => {
    const locks = open(at());
    const lease = await locks.acquire(key);
    const [waiter] = await lineUp(locks, key, () => open(at()).acquire(key));
    const wasTold = waiter.then(() => lease.signal.aborted);
    await adminAt(later, server.url).flushdb();
    await open(at()).acquire(`${key}2`);
    expect(await wasTold).toBe(true);
  });

  test('a server that forgets only its scripts costs no lease', async ({ open, later, key }) => {
    const lease = await open(at()).acquire(key, { graceMs: 0 });
    await adminAt(later, server.url).script('FLUSH');
    expect(await open(at()).tryAcquire(key)).toBeNull();
    await lease.renew();
  });

  test.for([
    ['by URL', false, false],
    ['by URL, and an older copy of the data', false, true],
    ['over a client that is slow to reconnect', true, false],
  ])(
    'after a long restart, a holder is told first: %s',
    async ([, isBorrowed, hasCopy], { open, later, proxyTo, key }) => {
      const restarted = await another(later);
      const proxy = await proxyTo(restarted);
      const locks = open(isBorrowed ? over(driver.client(later, proxy.url)) : at(proxy.url));
      await locks.withLock(key, () => {});
      if (hasCopy) await adminAt(later, restarted.url).save();
      const lease = await locks.acquire(key);
      const { connections } = proxy.counts;
      await restarted.kill();
      // By now, pauses that went on doubling would be seconds long.
      await eventually(() => expect(proxy.counts.connections).toBeGreaterThan(connections + 12));
      await restarted.start();
      await expectToldFirst(open(at(restarted.url)), key, lease);
    },
  );

  test.for(['volatile-lru', 'volatile-ttl', 'allkeys-random'])(
    'when %s evicts a log, its holder is told first',
    async (policy, { open, later, key }) => {
      const { url } = await another(later, ['--maxmemory', '4mb', '--maxmemory-policy', policy]);
      const admin = adminAt(later, url);
      const lease = await open(at(url)).acquire(key);
      await fillUntilEvicted(admin, `herdlock:${logName(key)}`);
      await admin.config('SET', 'maxmemory', '0');
      await expectToldFirst(open(at(url)), key, lease);
    },
  );

  test("one holder's renewal does not hide a lost log from the others", async ({ open, later, key }) => {
    const [first, second] = [
      await open(at()).acquire(key, { limit: 2 }),
      await open(at()).acquire(key, { limit: 2 }),
    ];
    const bystander = await open(at()).acquire(`${key}2`);
    await adminAt(later, server.url).del(`herdlock:${logName(key)}`);
    await failsWith(first.renew(), 'lease_lost');
    await expectToldFirst(open(at()), key, second);
    await bystander.renew();
  });

  test.for([
    [['--appendonly', 'yes', '--maxmemory-policy', 'volatile-lru'], 'maxmemory-policy volatile-lru'],
    [[], 'appendonly no'],
  ])(
    'where CONFIG is hidden, durable is checked against INFO (%#)',
    async ([flags, found], { open, later, key }) => {
      const { url } = await another(later, [...HIDDEN_CONFIG, ...flags]);
      await failsWith(open(at(`${url}?durable=true`), { fallback: memory() }).acquire(key), 'invalid', found);
    },
  );

  test('where CONFIG is hidden, a durable server is accepted', async ({ open, later, key }) => {
    const { url } = await another(later, [
      ...HIDDEN_CONFIG,
      '--appendonly',
      'yes',
      '--appendfsync',
      'always',
    ]);
    expect((await open(at(`${url}?durable=true`)).acquire(key)).scope).toBe('global');
  });

  test.for(['is made a replica', 'closes all but its subscribers'])(
    'wake-ups follow a failover in which the old server %s',
    async (how, { open, later, key }) => {
      const old = await another(later);
      const [next, address] = [await replicaOf(later, old), await movableAddress(later, old)];
      const [oldAdmin, nextAdmin] = [adminAt(later, old.url), adminAt(later, next.url)];
      const lease = await open(at(address.url)).acquire(key);
      await untilCrowd(open(at(next.url)), key, { holding: 1 });
      await nextAdmin.replicaof('NO', 'ONE');
      address.leadTo(next);
      // The old server has no password for the new one, so it passes on none of its messages.
      if (how.includes('replica')) await oldAdmin.replicaof('127.0.0.1', `${next.port}`);
      else await oldAdmin.call('CLIENT', 'KILL', 'TYPE', 'normal');
      await eventually(() => lease.renew());
      await eventually(async () => expect(await nextAdmin.pubsub('CHANNELS', 'herdlock-*')).toHaveLength(2));
      await open(at(next.url)).forceRelease(key);
      expect(await abortOf(lease)).toMatchObject({ cause: 'forced' });
    },
  );
}
