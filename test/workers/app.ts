// A user's Worker: it uses the SDK in each way that a Worker can, and mounts the service under /locks.
import { env } from 'cloudflare:workers';
import { createLocks, edge, memory } from 'herdlock';
import service from 'herdlock/worker';

export * from 'herdlock/worker';

const token = env.HERDLOCK_TOKEN;
const down = () => edge({ token, fetch: async () => new Response('<html>', { status: 502 }) });
const mounted = (url, init) => service.fetch(new Request(url, init), env);

const makers = {
  binding: () => createLocks({ backend: edge({ fetch: env.HERDLOCK, token }) }),
  sockets: () => createLocks({ backend: edge({ fetch: env.HERDLOCK, token, transport: 'websocket' }) }),
  http: () => createLocks({ backend: edge({ fetch: env.HERDLOCK, token, transport: 'http' }) }),
  // From HERDLOCK_URL.
  url: () => createLocks(),
  mounted: () => createLocks({ backend: edge({ fetch: mounted, token }) }),
  paired: () => createLocks({ backend: edge({ fetch: env.HERDLOCK, token }), fallback: memory() }),
  outage: () => createLocks({ backend: down(), fallback: memory() }),
  wrongToken: () =>
    createLocks({ backend: edge({ fetch: env.HERDLOCK, token: 'wrong' }), failsafe: 'grant' }),
};
const atModuleScope = Object.fromEntries(Object.entries(makers).map(([name, make]) => [name, make()]));

const counters = new Map();
const gates = new Set();

async function addOne(key) {
  const count = counters.get(key) ?? 0;
  await scheduler.wait(1);
  counters.set(key, count + 1);
  return count + 1;
}

async function untilOpened(key) {
  while (!gates.has(key)) await scheduler.wait(10);
}

const actions = {
  count: (locks, key) => locks.withLock(key, () => addOne(key)),
  countTwo: (locks, key) => locks.withLock([key, `${key}:other`], () => addOne(key)),
  flight: (locks, key) => locks.singleflight(key, () => untilOpened(key).then(() => addOne(key))),
  open: (_, key) => gates.add(key).size,
  inspect: (locks, key) => locks.inspect(key),
  force: (locks, key) => locks.forceRelease(key),
  holdUntilLost: (locks, key) =>
    locks.withLock(key, ({ signal }) => new Promise((resolve) => signal.addEventListener('abort', resolve))),
  detach: async (locks, key) => (await locks.acquire(key, { ttlMs: 60_000 })).detach(),
  resume: async (locks, ticket) => (await locks.resume(ticket)).release(),
  // Responds while its own call is still waiting, and aborts that call as a request that ends would.
  leaveEarly: (locks, key) =>
    new Promise((resolve) => {
      const leaving = new AbortController();
      const onQueued = () => resolve(leaving.abort());
      locks.singleflight(key, () => 'never', { signal: leaving.signal, onQueued }).catch(() => {});
    }),
};

export default {
  async fetch(request) {
    const url = new URL(request.url);
    if (url.pathname.startsWith('/locks/')) {
      return service.fetch(new Request(request.url.replace('/locks/', '/'), request), env);
    }
    const { client, scope, action, key } = Object.fromEntries(url.searchParams);
    const locks = scope === 'module' ? atModuleScope[client] : makers[client]();
    try {
      return Response.json({ result: await actions[action](locks, key) });
    } catch (error) {
      return Response.json({ error: error.code ?? String(error) });
    }
  },
};
