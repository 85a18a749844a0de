import { expect, vi } from 'vitest';
import { abortOf, eventually, failsWith } from '../support/lock-checks.ts';
import { hangUpTests } from './hang-ups.ts';
import { forgettingTests } from './redis-forgetting.ts';
import { setUpTests } from './redis-set-ups.ts';
import { NODE_REDIS } from './redis-support.ts';
import { test, withServer } from './server-test.ts';
import { PASSWORD } from './servers.ts';

// A URL loads ioredis if it can. Here it is as if only the other driver were installed.
vi.mock('../../sdk/backends/log/driver.ts', async (original) => {
  const driver = await original();
  const loadDriver = (names, ...rest) =>
    driver.loadDriver(
      names.filter((name) => name !== 'ioredis'),
      ...rest,
    );
  return { ...driver, loadDriver };
});

withServer('redis', (server, at) => {
  forgettingTests(NODE_REDIS, server, at);
  setUpTests(NODE_REDIS, server, at);
  hangUpTests('redis', server, at);

  test('with only the redis package, a URL locks, reconnects and is notified', async ({
    open,
    proxyTo,
    key,
  }) => {
    const proxy = await proxyTo(server);
    const lease = await open(at(proxy.url)).acquire(key);
    const { connections } = proxy.counts;
    proxy.cut();
    await eventually(() => expect(proxy.counts.connections).toBeGreaterThan(connections + 1));
    await eventually(() => lease.renew());
    await open(at()).forceRelease(key);
    await abortOf(lease);
    await failsWith(open(at(server.url.replace(PASSWORD, 'mistaken'))).acquire(key), 'unauthorized');
    await failsWith(open(at(server.url, { durable: true })).acquire(key), 'invalid', 'appendonly');
  });
});
