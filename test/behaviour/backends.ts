import { join } from 'node:path';
import Database from 'better-sqlite3';
import { afterAll, beforeAll, describe } from 'vitest';
import {
  type Backend,
  edge,
  failover,
  type Locks,
  type LocksOptions,
  memory,
  quorum,
  type Scope,
} from '../../sdk/index.ts';
import { sqlite } from '../../sdk/sqlite.ts';
import { testBackend } from '../../sdk/testing.ts';
import { BACKEND_FOR } from '../stores/databases.ts';
import {
  hasServers,
  NO_SYNC,
  type Product,
  type Server,
  startPooler,
  startServer,
} from '../stores/servers.ts';
import { test as lockTest, PATIENT_MS } from '../support/lock-test.ts';
import { serve } from '../support/serve.ts';

interface Abilities {
  /** Its leases have fences, and so can be detached. */
  fences: boolean;
  /** It takes `limit` and `weight`. */
  semaphores: boolean;
  /** It can tell a waiter its place. */
  positions: boolean;
  /** A holder hears of a forced release without renewing. */
  notices: boolean;
  /** It keeps the results of `once`, and rates. */
  records: boolean;
  caps: boolean;
}

interface Row extends Partial<Abilities> {
  name: string;
  scope: Scope;
  /** Starts a database server for the row's tests. */
  start?(cleanUp: AsyncDisposableStack): Promise<void>;
  /** Called once in each test, with the name for a new file. The clients of that test share what it gives. */
  make(path: string, cleanUp: DisposableStack): Pick<LocksOptions, 'backend' | 'fallback'>;
}

/** For a lease that must be renewed in time: it survives a stall of nearly half of this. */
export const SURVIVABLE_TTL_MS = 8000;

/** So that no lease runs out on a stalled machine, and none that is left behind frees itself in time to pass. */
const defaults = { ttlMs: 600_000 };

let services: Awaited<ReturnType<typeof serve>>[] = [];

function service(at: number, transport?: 'websocket' | 'http'): Backend {
  const { url, token } = services[at];
  return edge({ url, token, transport, timeoutMs: PATIENT_MS });
}

const allThree = () => [0, 1, 2].map((at) => service(at));

/** The service by each transport. The fourth service is on workerd, and the others are `herdlock serve`. */
function transports(at: number, suffix: string): Row[] {
  return [
    { name: `sockets${suffix}`, scope: 'global', make: () => ({ backend: service(at, 'websocket') }) },
    {
      name: `HTTP${suffix}`,
      scope: 'global',
      positions: false,
      notices: false,
      make: () => ({ backend: service(at, 'http') }),
    },
    { name: `auto${suffix}`, scope: 'global', make: () => ({ backend: service(at) }) },
  ];
}

function database(name: string, product: Product, scope: Scope, front?: typeof startPooler): Row {
  let server: Server;
  return {
    name,
    scope,
    async start(cleanUp) {
      server = cleanUp.adopt(await startServer(product, NO_SYNC[product]), (each) => each.stop());
      if (front) server = cleanUp.adopt(await front(server), (each) => each.stop());
    },
    make: () => ({ backend: BACKEND_FOR[product]({ url: server.url, timeoutMs: PATIENT_MS }) }),
  };
}

const BACKENDS: Row[] = [
  { name: 'memory', scope: 'process', make: () => ({ backend: memory() }) },
  { name: 'testBackend', scope: 'global', make: () => ({ backend: testBackend() }) },
  ...transports(0, ''),
  ...transports(3, ' on workerd'),
  {
    name: 'auto with a SQLite fallback',
    scope: 'global',
    make: (path) => ({ backend: service(0), fallback: sqlite({ path }) }),
  },
  { name: 'SQLite by path', scope: 'host', make: (path) => ({ backend: sqlite({ path }) }) },
  {
    name: 'SQLite by a better-sqlite3 handle',
    scope: 'host',
    make: (path, cleanUp) => ({
      backend: sqlite({ database: cleanUp.adopt(new Database(path), (database) => database.close()) }),
    }),
  },
  { name: 'failover', scope: 'global', make: () => ({ backend: failover(allThree()) }) },
  {
    name: 'quorum',
    scope: 'global',
    fences: false,
    semaphores: false,
    records: false,
    make: () => ({ backend: quorum(allThree()) }),
  },
  database('Postgres', 'postgres', 'global'),
  { ...database('Postgres behind PgBouncer', 'postgres', 'global', startPooler), notices: false },
  database('Redis', 'redis', 'shard'),
  database('MariaDB', 'mysql', 'global'),
  {
    ...database('Memcached', 'memcached', 'shard'),
    fences: false,
    notices: false,
    records: false,
    caps: false,
  },
];

function testOn({ make }: Row) {
  return lockTest.extend<{
    shared: LocksOptions;
    client(options?: LocksOptions): Locks;
    locks: Locks;
    rival: Locks;
  }>({
    shared: async ({ folder }, use) => {
      using cleanUp = new DisposableStack();
      await use(make(join(folder, 'locks.db'), cleanUp));
    },
    client: async ({ shared, connect }, use) =>
      use((options) => connect({ ...shared, defaults, ...options })),
    locks: async ({ client }, use) => use(client()),
    rival: async ({ client }, use) => use(client()),
  });
}

/**
 * Defines the same tests for every backend. Each test has a `key` of its own, two clients, `locks` and
 * `rival`, and `client(options)` to make more.
 */
export function onEveryBackend(
  define: (test: ReturnType<typeof testOn>, backend: Abilities & { scope: Scope }) => void,
) {
  beforeAll(async () => {
    services = await Promise.all([serve(), serve(), serve(), serve({ host: 'workerd' })]);
  });
  afterAll(async () => {
    await Promise.all(services.map((each) => each.stop()));
  });
  for (const row of BACKENDS) {
    const backend = {
      fences: true,
      semaphores: true,
      positions: true,
      notices: true,
      records: true,
      caps: true,
      ...row,
    };
    describe.skipIf(row.start && !hasServers).concurrent(row.name, () => {
      const servers = new AsyncDisposableStack();
      beforeAll(() => row.start?.(servers));
      afterAll(() => servers.disposeAsync());
      define(testOn(row), backend);
    });
  }
}
