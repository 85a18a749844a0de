// How long the real servers keep a log once its records have gone.
import { expect, onTestFinished, vi } from 'vitest';
import { logName } from '../../sdk/backends/log/format.ts';
import { MysqlStore } from '../../sdk/backends/log/mysql/mysql-store.ts';
import { PostgresStore } from '../../sdk/backends/log/postgres/postgres-store.ts';
import { RedisStore } from '../../sdk/backends/log/redis/redis-store.ts';
import { eventually, failsWith } from '../support/lock-checks.ts';
import { adminAt } from './redis-support.ts';
import { HOUR_MS, test, withServer } from './server-test.ts';
import { keptForMs } from './stored-logs.ts';

const DAY_MS = 24 * HOUR_MS;
const STORES = { postgres: PostgresStore, mysql: MysqlStore, redis: RedisStore };

const capWithNoEnd = (locks, key) => locks.setLimit(key, 0);
const lift = (locks, key) => locks.setLimit(key, null);
const succeed = (retainMs) => (locks, key) => locks.once(key, () => 'receipt', { retainMs });
const forget = (locks, key) => locks.forget(key);

for (const [product, { prototype }] of Object.entries(STORES)) {
  withServer(product, (server, at) => {
    const keptFor = (key) => keptForMs(product, server.url, logName(key));

    /** The log lasts for `ms`, and then for the five minutes of any idle key. */
    async function expectKept(key, ms) {
      const idleMinutes = ((await keptFor(key)) - ms) / 60_000;
      expect(idleMinutes).toBeGreaterThan(3);
      expect(idleMinutes).toBeLessThan(8);
    }

    /** Runs `instead` in place of the next call that would shorten a log's life. */
    function onNextShortening(instead) {
      const { shorten } = prototype;
      const spy = vi.spyOn(prototype, 'shorten').mockImplementationOnce(function (shortening) {
        return instead(() => shorten.call(this, shortening));
      });
      onTestFinished(() => spy.mockRestore());
    }

    /** A client that closes has finished all of its calls. */
    async function asNewClient(open, call, key) {
      const locks = open(at());
      await call(locks, key);
      await locks.close();
    }

    test.for([
      ['a cap that is lifted', capWithNoEnd, lift, 0],
      [
        'a cap that gets an end',
        capWithNoEnd,
        (locks, key) => locks.setLimit(key, 1, { forMs: DAY_MS }),
        DAY_MS,
      ],
      ['a short cap that is lifted', (locks, key) => locks.setLimit(key, 1, { forMs: HOUR_MS }), lift, 0],
      ['a result that is forgotten', succeed(30 * DAY_MS), forget, 0],
      ['a recent result that is forgotten', succeed(HOUR_MS), forget, 0],
    ])('%s stops keeping its log', async ([, make, end, leftMs], { open, key }) => {
      await asNewClient(open, make, key);
      expect(await keptFor(key)).toBeGreaterThan(leftMs + HOUR_MS);
      await asNewClient(open, end, key);
      await expectKept(key, leftMs);
    });

    test("a lifted cap leaves the log for as long as another's lease or result needs it", async ({
      open,
      key,
    }) => {
      await open(at()).acquire(`${key}-held`, { ttlMs: 5 * HOUR_MS });
      await succeed(9 * DAY_MS)(open(at()), key);
      for (const each of [key, `${key}-held`]) {
        await asNewClient(open, capWithNoEnd, each);
        await asNewClient(open, lift, each);
      }
      await expectKept(`${key}-held`, 5 * HOUR_MS);
      await expectKept(key, 9 * DAY_MS);
    });

    test('a client that has not seen a new record does not shorten its log', async ({ open, key }) => {
      await asNewClient(open, capWithNoEnd, key);
      onNextShortening((shorten) => asNewClient(open, capWithNoEnd, key).then(shorten));
      await asNewClient(open, lift, key);
      expect(prototype.shorten).toHaveBeenCalledOnce();
      expect(await keptFor(key)).toBeGreaterThan(36_000 * DAY_MS);
    });

    test('the next writer shortens a log if the one who lifted its cap could not', async ({ open, key }) => {
      await asNewClient(open, capWithNoEnd, key);
      onNextShortening(() => Promise.reject(new Error('The connection was reset.')));
      await asNewClient(open, lift, key);
      expect(await keptFor(key)).toBeGreaterThan(36_000 * DAY_MS);
      await open(at()).acquire(key);
      await eventually(() => expectKept(key, HOUR_MS));
    });

    if (product === 'redis') {
      test('a shortened log leaves the index before it expires', async ({ open, later, key }) => {
        await asNewClient(open, (locks) => locks.withLock(key, () => capWithNoEnd(locks, key)), key);
        await asNewClient(open, lift, key);
        const heldUntilMs = Number(await adminAt(later, server.url).zscore('herdlock:index', logName(key)));
        expect(heldUntilMs - Date.now()).toBeLessThan(await keptFor(key));
      });
    }
  });
}

withServer('memcached', (server, at) => {
  test('no record can keep a log for more than a day', async ({ open, key }) => {
    const locks = open(at());
    await locks.withLock(key, () => {});
    for (const call of [capWithNoEnd, succeed(30 * DAY_MS)]) await failsWith(call(locks, key), 'invalid');
    expect((await keptForMs('memcached', server.url, logName(key))) / DAY_MS).toBeCloseTo(1, 1);
  });
});
