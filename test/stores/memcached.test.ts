import { Memcache } from 'memcache';
import { expect } from 'vitest';
import { logName } from '../../sdk/backends/log/format.ts';
import { createLocksOn } from '../../sdk/client/client.ts';
import { failover } from '../../sdk/index.ts';
import { memcached } from '../../sdk/memcached.ts';
import { platform } from '../../sdk/platform/node.ts';
import { failsWith, inBackground, untilCrowd } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { test, withServer } from './server-test.ts';
import { startServer } from './servers.ts';

withServer('memcached', (server, at) => {
  function clientFor(later) {
    const client = new Memcache({ nodes: [`127.0.0.1:${server.port}`], timeout: PATIENT_MS });
    later(() => client.disconnect());
    return client;
  }

  test("the user's client works and is left open, and an eviction is found by the next renewal", async ({
    open,
    later,
    key,
  }) => {
    const client = clientFor(later);
    const locks = open(memcached({ client, timeoutMs: PATIENT_MS }));
    const lease = await locks.acquire(key);
    expect(await client.delete(`herdlock:${logName(key)}`)).toBe(true);
    await failsWith(lease.renew(), 'lease_lost', 'The backend no longer has the lease');
    await locks.close();
    expect(client.isConnected()).toBe(true);
  });

  test.for([
    [60_000, 'ahead of'],
    [-60_000, 'behind'],
  ])('a client whose clock is %i ms out is refused', async ([skewMs, wording], { key }) => {
    const clock = { ...platform.clock, wallMs: () => Date.now() + skewMs };
    await using locks = createLocksOn({ ...platform, clock }, { backend: at(), failsafe: 'grant' });
    await failsWith(locks.acquire(key), 'invalid', `s ${wording} the server's`);
  });

  test('an item stays small under large results, and under clients that each make one call', async ({
    open,
    later,
    key,
  }) => {
    const [locks, admin] = [open(at()), clientFor(later)];
    const size = async () => (await admin.get(`herdlock:${logName(key)}`)).length;
    for (let count = 0; count < 40; count++) {
      expect(await (await locks.acquireForAny(key)).lease.complete('é'.repeat(16_000))).toBe(true);
    }
    expect(await size()).toBeLessThan(200_000);
    for (let count = 0; count < 100; count++) {
      await using once = open(at());
      await once.tryAcquire(key);
    }
    expect(await size()).toBeLessThan(20_000);
  });

  test('a thousand may wait in a small item, and the next is refused', async ({ open, later, key }) => {
    const locks = open(at());
    await locks.acquire(key);
    for (let count = 0; count < 1000; count++) inBackground(locks.acquire(key, { waitMs: Infinity }));
    await untilCrowd(locks, key, { waiting: 1000 });
    await failsWith(open(at()).acquire(key), 'queue_full', '1000');
    expect((await clientFor(later).get(`herdlock:${logName(key)}`)).length).toBeLessThan(100_000);
  });

  test('a snapshot that cannot be opened is no outage', async ({ open, later, key }) => {
    await clientFor(later).set(`herdlock:${logName(key)}`, '@1 AAAA\n');
    await failsWith(open(at(), { failsafe: 'grant' }).acquire(key), 'invalid', 'damaged');
  });

  test('failover spreads keys over servers, and moves those of one that dies', async ({ open, later }) => {
    const second = await startServer('memcached');
    later(second.stop);
    const group = (timeoutMs) => failover([at(), at(second.url, { timeoutMs })]);
    const keys = Array.from({ length: 30 }, (_, count) => `spread-${count}`);
    await open(group(PATIENT_MS)).acquireAll(keys);
    await second.kill();
    const rival = open(group(200));
    const moved = (await Promise.all(keys.map((key) => rival.tryAcquire(key)))).filter(Boolean);
    expect(moved.length).toBeGreaterThan(0);
    expect(moved.length).toBeLessThan(keys.length);
    expect(await open(group(200)).tryAcquire(moved[0].key)).toBeNull();
  });
});
