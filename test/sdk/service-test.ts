import { type EdgeOptions, edge, type LockEvent, type Locks, type LocksOptions } from '../../sdk/index.ts';
import { faultProxy } from '../support/fault-proxy.ts';
import { test as lockTest, PATIENT_MS } from '../support/lock-test.ts';
import { type Host, serve } from '../support/serve.ts';

/** A file that is about each key's own socket overrides `service` with this, since only workerd has no other kind. */
export const serviceOn = (host?: Host) => [
  // biome-ignore lint/correctness/noEmptyPattern: vitest reads a fixture's needs from this pattern.
  async ({}, use) => {
    const service = await serve({ host });
    await use(service);
    await service.stop();
  },
  { scope: 'file' },
];

export const TRANSPORTS = ['websocket', 'http', 'auto'] as const;

/**
 * A test against the real service, of which each file has one.
 *
 * `direct` is a client that no fault reaches, and `address` is what its `edge()` was given.
 * `proxied(edgeOptions, locksOptions)` makes a client behind this test's `proxy`, which reports to `events`.
 */
export const test = lockTest.extend<{
  service: Awaited<ReturnType<typeof serve>>;
  address: EdgeOptions;
  direct: Locks;
  proxy: Awaited<ReturnType<typeof faultProxy>>;
  events: LockEvent[];
  proxied(edgeOptions?: Partial<EdgeOptions>, locksOptions?: LocksOptions): Locks;
}>({
  service: serviceOn(),

  address: async ({ service: { url, token } }, use) => use({ url, token, timeoutMs: PATIENT_MS }),

  direct: async ({ address, connect }, use) =>
    use(connect({ backend: edge(address), defaults: { ttlMs: 600_000 } })),

  proxy: async ({ service }, use) => {
    const proxy = await faultProxy(service);
    await use(proxy);
    await proxy.stop();
  },

  events: async ({ task: _ }, use) => use([]),

  proxied: async ({ address, proxy, events, connect }, use) => {
    await use((edgeOptions, locksOptions) =>
      connect({
        backend: edge({ ...address, url: proxy.url, ...edgeOptions }),
        onEvent: (event) => events.push(event),
        ...locksOptions,
      }),
    );
  },
});
