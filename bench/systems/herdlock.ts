import { join } from 'node:path';
import { type Backend, createLocks, edge, memory } from 'herdlock';
import { TOKEN, urlOf } from '../rig/address.ts';
import {
  type Client,
  type ClientOptions,
  type Endpoint,
  KEEP_MS,
  type System,
  TTL_MS,
  WAIT_MS,
} from './system.ts';

/** Some workloads saturate the machine, which the default would take for an outage. No peer has such a limit. */
export const SILENCE_MS = 30_000;

export function clientOf(
  backend: Backend,
  { ttlMs = TTL_MS, keepMs }: ClientOptions,
  graceMs?: number,
): Client {
  const locks = createLocks({ backend, defaults: { ttlMs, waitMs: WAIT_MS, graceMs, keepMs } });
  return {
    async acquire(keys, limit) {
      const lease = await (keys.length === 1
        ? locks.acquire(keys[0] as string, { limit })
        : locks.acquireAll(keys));
      return async () => {
        if (!(await lease.release())) throw new Error(`The lease on "${keys[0]}" was lost.`);
      };
    },
    withLock: (key, work) => locks.withLock(key, work),
    once: (key, work) => locks.once(key, work),
    throttle: async (key, rate) => () => locks.throttle(key, rate),
    herd: {
      async share(key, compute) {
        const result = await locks.singleflight(key, () => compute().then(() => key));
        if (result !== key) throw new Error('A waiter was given the wrong result.');
      },
      waiting: async (key) => (await locks.inspect(key)).waiting,
    },
    close: () => locks.close(),
  };
}

function service(endpoint: Endpoint, { transport }: ClientOptions): Backend {
  return edge({ url: urlOf(endpoint), token: TOKEN, transport, timeoutMs: SILENCE_MS });
}

const sharedMemory = memory();

export const herdlockSystems: System[] = [
  {
    name: 'herdlock',
    server: 'serve',
    connect: async (endpoint, options) => clientOf(service(endpoint, options), options),
  },
  {
    name: 'herdlock-workerd',
    server: 'workerd',
    connect: async (endpoint, options) => clientOf(service(endpoint, options), options),
  },
  {
    name: 'herdlock-grace-0',
    server: 'serve',
    connect: async (endpoint, options) => clientOf(service(endpoint, options), options, 0),
  },
  {
    name: 'herdlock-keep',
    server: 'serve',
    connect: async (endpoint, options) =>
      clientOf(service(endpoint, options), { ...options, keepMs: KEEP_MS }),
  },
  {
    name: 'herdlock-sqlite',
    async connect({ folder }, options) {
      const { sqlite } = await import('herdlock/sqlite');
      return clientOf(sqlite({ path: join(folder, 'locks.db') }), options);
    },
  },
  { name: 'herdlock-memory', connect: async (_, options) => clientOf(sharedMemory, options) },
];
