import { afterAll, beforeAll, describe } from 'vitest';
import type { LocksOptions } from '../../sdk/index.ts';
import { faultProxy } from '../support/fault-proxy.ts';
import { lineUp } from '../support/lock-checks.ts';
import { test as lockTest, PATIENT_MS } from '../support/lock-test.ts';
import { BACKEND_FOR, onPort } from './databases.ts';
import { hasServers, NO_SYNC, type Product, type Server, startServer } from './servers.ts';

export const HOUR_MS = 3_600_000;

/** `later` runs a clean-up after the test's clients have closed. */
export const test = lockTest.extend({
  later: async ({ task: _ }, use) => {
    await using cleanUp = new AsyncDisposableStack();
    await use((run) => cleanUp.defer(run));
  },
  open: async ({ later: _, connect }, use) =>
    use((backend, options?: LocksOptions) => connect({ backend, defaults: { ttlMs: HOUR_MS }, ...options })),
  proxyTo: async ({ later }, use) =>
    use(async (server: Server) => {
      const proxy = await faultProxy(server);
      later(proxy.stop);
      return { ...proxy, url: onPort(server.url, proxy.port) };
    }),
});

/** Defines a suite with one server, which `define` may read once its tests run. `at` makes a backend. */
export function withServer(
  product: Product,
  define: (server: Server, at: (url?: string, options?: object) => unknown) => void,
) {
  describe.skipIf(!hasServers)(product, () => {
    const server = {} as Server;
    beforeAll(async () => void Object.assign(server, await startServer(product, NO_SYNC[product])));
    afterAll(() => server.stop?.());
    define(server, (url = server.url, options = {}) =>
      BACKEND_FOR[product]({ url, timeoutMs: PATIENT_MS, ...options }),
    );
  });
}

/** Takes, renews and hands over a key, and rejects if any step fails. */
export async function handOver(locks, rival, key: string) {
  const lease = await locks.acquire(key);
  const [waiter] = await lineUp(locks, key, () => rival.acquire(key));
  await lease.renew();
  await lease.release();
  await (await waiter).release();
}

export async function handOverAndClose(locks, rival, key: string) {
  await handOver(locks, rival, key);
  await Promise.all([locks.close(), rival.close()]);
}
