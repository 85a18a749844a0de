import { expect } from 'vitest';
import { memory } from '../../sdk/index.ts';
import { createPool } from '../../sdk/pool.ts';
import {
  abortOf,
  crowd,
  eventually,
  failsWith,
  inBackground,
  lineUp,
  untilCrowd,
} from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { reservePort } from '../support/reserve-port.ts';
import { BACKEND_FOR, onPort, PRODUCTS } from './databases.ts';
import { hangUpTests } from './hang-ups.ts';
import { HOUR_MS, test, withServer } from './server-test.ts';
import { PASSWORD } from './servers.ts';

/** The start of a script whose `locks` is on the test's server. */
const CONNECT = `const make = (await importSdk(input.product + '.ts'))[input.product];
  const locks = createLocks({ backend: make({ url: input.url, timeoutMs: ${PATIENT_MS} }) });`;

for (const product of PRODUCTS) {
  const hasWakeUp = product !== 'memcached';
  const isDurable = product === 'postgres' || product === 'mysql';

  withServer(product, (server, at) => {
    const input = (key) => ({ product, url: server.url, key });

    hangUpTests(product, server, at);

    test('eight clients that start together on an empty server all get their turn', async ({ open, key }) => {
      let holding = 0;
      const work = async () => {
        expect(++holding).toBe(1);
        await new Promise(setImmediate);
        holding--;
      };
      // This is enough for the log to be compacted several times.
      const cycles = async (locks) => {
        for (let count = 0; count < 25; count++) await locks.withLock(key, work, { waitMs: 60_000 });
      };
      await Promise.all(Array.from({ length: 8 }, () => cycles(open(at()))));
      expect(await crowd(open(at()), key)).toEqual({ holding: 0, waiting: 0 });
    });

    test('keys, owners and results stay data, whatever is in them', async ({ open }) => {
      const [locks, rival] = [open(at()), open(at())];
      const owner = `'); --\\"\r\n\0$1?😀`;
      const keys = [owner, 'k', 'K', 'k ', 'k\0', 'é', 'e\u0301', 'x'.repeat(1024), `${'x'.repeat(1023)}y`];
      for (const key of keys) {
        const { lease } = await locks.acquireForAny(key, { owner, waitMs: 0 });
        expect((await rival.inspect(key)).holders).toMatchObject([{ owner }]);
        if (key !== owner) continue;
        const [waiter] = await lineUp(locks, key, () => rival.acquireForAny(key));
        await lease.complete(owner);
        expect(await waiter).toEqual({ status: 'done', value: owner });
      }
    });

    test("a pool's guard holds one limit over two clients", async ({ open, key }) => {
      const [locks, rival] = [open(at()), open(at())];
      const [first, second] = [locks, rival].map((each) =>
        createPool({ create: () => ({}), max: 5, guard: { locks: each, key, limit: 2 } }),
      );
      const loans = [await first.acquire(), await second.acquire()];
      const [third] = await lineUp(locks, key, () => second.acquire());
      await loans[0].release();
      await Promise.all([loans[1].release(), (await third).release()]);
      expect(await crowd(locks, key)).toEqual({ holding: 0, waiting: 0 });
    });

    test('a script that has finished exits, though it holds a lease and never closed', async ({
      launch,
      key,
    }) => {
      const script = `${CONNECT} await locks.acquire(input.key); await locks.tryAcquire(input.key, { waitMs: 50 });`;
      const child = launch(script, input(key));
      expect([await child.exited, child.stderr()]).toEqual([0, '']);
    });

    test('a killed holder and a stopped one give way, and the stopped one knows', async ({
      open,
      launch,
      key,
    }) => {
      const script = `${CONNECT} const lease = await locks.acquire(input.key, { ttlMs: 3000 }); say('held');
        await told(); say('lost', lease.signal.aborted);`;
      const locks = open(at());
      const [killed, stopped] = [launch(script, input(key)), launch(script, input(`${key}2`))];
      await Promise.all([killed.heard('held'), stopped.heard('held')]);
      await Promise.all([killed.kill(), stopped.kill('SIGSTOP')]);
      await locks.acquireAll([key, `${key}2`]);
      await stopped.kill('SIGCONT');
      stopped.tell();
      expect(await stopped.heard('lost')).toBe(true);
    });

    if (hasWakeUp) {
      test('a killed waiter, and a killed holder with graceMs, do not cost their TTL', async ({
        open,
        launch,
        key,
      }) => {
        const script = `${CONNECT} await locks.acquire(input.key, { ttlMs: ${HOUR_MS}, graceMs: 0, waitMs: Infinity });
          say('held'); await told();`;
        const locks = open(at());
        const holder = launch(script, input(key));
        await holder.heard('held');
        const waiter = launch(script.replace('graceMs: 0,', ''), input(key));
        await untilCrowd(locks, key, { waiting: 1 });
        const [last] = await lineUp(locks, key, () => locks.acquire(key, { waitMs: 50_000 }));
        await waiter.kill();
        // Forcing a fence that nobody has writes an entry, which spares the wait for a heartbeat.
        await eventually(async () => {
          await locks.forceRelease(key, 1);
          expect(await crowd(locks, key)).toEqual({ holding: 1, waiting: 1 });
        });
        await holder.kill();
        expect((await last).key).toBe(key);
      });

      // A holder neither polls nor has a heartbeat, so only its wake-up connection can tell it of a forced release.
      test('a wake-up connection that is cut is opened again', async ({ open, proxyTo, key }) => {
        const proxy = await proxyTo(server);
        const lease = await open(at(proxy.url)).acquire(key);
        const { connections } = proxy.counts;
        proxy.cut();
        await eventually(() => expect(proxy.counts.connections).toBeGreaterThan(connections + 1));
        expect(lease.signal.aborted).toBe(false);
        await open(at()).forceRelease(key);
        expect(await abortOf(lease)).toMatchObject({ code: 'lease_lost' });
      });
    }

    test('a waiter whose connections are cut still gets its turn', async ({ open, proxyTo, key }) => {
      const proxy = await proxyTo(server);
      const locks = open(at());
      const lease = await locks.acquire(key);
      const [waiter] = await lineUp(locks, key, () => open(at(proxy.url)).acquire(key));
      proxy.cut();
      await lease.release();
      expect((await waiter).key).toBe(key);
    });

    test('a closed port and a silent server lead to the fallback, and no message has the password', async ({
      open,
      proxyTo,
      key,
    }) => {
      const proxy = await proxyTo(server);
      proxy.set('silent');
      for (const url of [onPort(server.url, await reservePort()), proxy.url]) {
        const backend = at(url, { timeoutMs: 200 });
        const { message } = await failsWith(
          open(backend).acquire(key, { waitMs: 0 }),
          'unavailable',
          `${product}://127.0.0.1:`,
        );
        expect(message).not.toContain(PASSWORD);
        expect((await open(backend, { fallback: memory() }).acquire(key)).scope).toBe('process');
        expect((await open(backend, { failsafe: 'grant' }).acquire(key)).scope).toBe('none');
      }
    });

    test('connections that were dropped without a word are no outage', async ({ open, proxyTo, key }) => {
      const proxy = await proxyTo(server);
      const locks = open(at(proxy.url, { timeoutMs: 6000 }), { failsafe: 'grant' });
      await Promise.all([1, 2, 3, 4].map((count) => locks.withLock(`${key}${count}`, () => {})));
      await open(at()).acquire(key);
      proxy.freeze();
      expect(await locks.tryAcquire(key)).toBeNull();
    });

    if (product !== 'memcached') {
      test('a wrong password is no outage', async ({ open, key }) => {
        const locks = open(
          BACKEND_FOR[product]({ url: server.url.replace(PASSWORD, 'mistaken'), timeoutMs: PATIENT_MS }),
          { failsafe: 'grant' },
        );
        expect((await failsWith(locks.acquire(key), 'unauthorized')).message).not.toContain('mistaken');
      });
    }

    test(`a crash of the server ${isDurable ? 'keeps' : 'loses'} a lease, and its waiter gets the key`, async ({
      open,
      key,
    }) => {
      const [locks, rival] = [open(at()), open(at())];
      const lease = await locks.acquire(key);
      const [waiter] = await lineUp(locks, key, () =>
        rival.acquire(key, { waitMs: 60_000, failsafe: 'deny' }),
      );
      await server.kill();
      await server.start();
      if (isDurable) {
        await eventually(() => lease.renew());
        await untilCrowd(locks, key, { holding: 1, waiting: 1 });
        expect(await lease.release()).toBe(true);
      } else await eventually(() => failsWith(inBackground(lease.renew()), 'lease_lost'));
      const { fence } = await waiter;
      if (product === 'memcached') expect(fence).toBeNull();
      else expect(fence).toBeGreaterThan(lease.fence);
    });
  });
}
