// The results of once, rates and caps, on the real servers.
import { expect } from 'vitest';
import { eventually, failsWith, lineUp, untilCrowd } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { BACKEND_FOR } from './databases.ts';
import { HOUR_MS, test, withServer } from './server-test.ts';
import { type Product, startServer } from './servers.ts';

const CONNECT = `const make = (await importSdk(input.product + '.ts'))[input.product];
  const locks = createLocks({ backend: make({ url: input.url, timeoutMs: ${PATIENT_MS} }) });`;
const ONE_AN_HOUR = { rate: 1, perMs: HOUR_MS };
const never = () => expect.unreachable('The work ran again.');

for (const product of ['postgres', 'mysql', 'redis'] as Product[]) {
  withServer(product, (server, at) => {
    const input = (key) => ({ product, url: server.url, key });

    test('a killed attempt is counted, and a killed success is kept', async ({ open, launch, key }) => {
      const script = `${CONNECT} await locks.once(input.key, async ({ attempt }) => {
        say('attempt', attempt); await told(); return attempt;
      }, { ttlMs: ${HOUR_MS}, graceMs: 0, waitMs: Infinity }); say('done'); await told();`;
      const first = launch(script, input(key));
      expect(await first.heard('attempt')).toBe(1);
      const second = launch(script, input(key));
      await untilCrowd(open(at()), key, { waiting: 1 });
      await first.kill();
      expect(await second.heard('attempt')).toBe(2);
      second.tell();
      await second.heard('done');
      await second.kill();
      expect(await open(at()).once(key, never)).toBe(2);
    });

    test('a killed waiter spends nothing of a rate', async ({ open, launch, key }) => {
      const locks = open(at());
      const spent = await locks.throttle(key, ONE_AN_HOUR);
      const script = `${CONNECT} await locks.throttle(input.key, { rate: 1, perMs: ${HOUR_MS}, waitMs: Infinity });`;
      const waiter = launch(script, input(key));
      await untilCrowd(locks, key, { waiting: 1 });
      const [last] = await lineUp(locks, key, () =>
        locks.throttle(key, { ...ONE_AN_HOUR, waitMs: Infinity }),
      );
      await waiter.kill();
      await eventually(async () => {
        await locks.forceRelease(key);
        expect((await locks.inspect(key)).waiting).toBe(1);
      });
      await spent.settle(0);
      await last;
    });

    test('a result, a rate and a cap outlive a crash of the server', async ({ open, later }) => {
      const flags = product === 'redis' ? ['--appendonly', 'yes', '--appendfsync', 'always'] : [];
      const own = await startServer(product, flags);
      later(() => own.stop());
      const options = { url: own.url, timeoutMs: PATIENT_MS, ...(product === 'redis' && { durable: true }) };
      const connect = () => open(BACKEND_FOR[product](options));
      const before = connect();
      await before.once('paid', () => 'receipt', { minScope: 'global' });
      await before.throttle('calls', ONE_AN_HOUR);
      await before.setLimit('paused', 0, { reason: 'incident' });
      await own.kill();
      await own.start();

      const after = connect();
      expect(await after.once('paid', never)).toBe('receipt');
      await failsWith(after.throttle('calls', { ...ONE_AN_HOUR, waitMs: 1000 }), 'timeout');
      await failsWith(after.acquire('paused', { waitMs: 1000 }), 'timeout', 'incident');
    });
  });
}
