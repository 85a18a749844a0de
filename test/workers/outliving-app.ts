// A user's Worker whose leases outlive the function, or the request, that took them.
import { env } from 'cloudflare:workers';
import { createLocks, edge, memory } from 'herdlock';

const service = (transport) => edge({ fetch: env.HERDLOCK, token: env.HERDLOCK_TOKEN, transport });
const clients = {
  http: createLocks({ backend: service('http') }),
  websocket: createLocks({ backend: service('websocket') }),
  memory: createLocks({ backend: memory() }),
};
const kept = new Map();
const gates = new Set();

async function* lines(key) {
  yield new TextEncoder().encode('first ');
  while (!gates.has(key)) {
    await scheduler.wait(10);
    yield new TextEncoder().encode(' ');
  }
  yield new TextEncoder().encode('last');
}

const actions = {
  stream: (locks, key) =>
    locks.withLock(key, (lease) => lease.holdFor(new Response(ReadableStream.from(lines(key)))), {
      ttlMs: 600_000,
    }),
  open: (_, key) => gates.add(key).size,
  holders: async (locks, key) => (await locks.inspect(key)).holders.length,
  waiting: async (locks, key) => (await locks.inspect(key)).waiting,

  async keep(locks, key) {
    // An open socket keeps a request going in a local workerd, and with it the renewals.
    const lease = await locks.acquire(key, { ttlMs: 2000, autoRenew: locks !== clients.websocket });
    kept.set(key, { lease, signal: lease.signal });
    return lease.signal.aborted;
  },
  look: (_, key) => [kept.get(key).signal.aborted, kept.get(key).signal.reason?.code],
  listen: (_, key) =>
    new Promise((resolve) => {
      const { signal } = kept.get(key);
      signal.addEventListener('abort', () => resolve(signal.reason.code));
      if (signal.aborted) resolve(signal.reason.code);
    }),
  pass: (_, key) => scheduler.wait(600_000, { signal: kept.get(key).lease.signal }).catch(String),

  async flight(locks, key) {
    const result = await locks.singleflight(key, async () => {
      while (!gates.has(key)) await scheduler.wait(10);
      const bytes = new Uint8Array([9, 1, 9]).subarray(1, 2);
      return { run: crypto.randomUUID(), days: new Map([[bytes, new Date(5)]]) };
    });
    const [[bytes, day]] = result.days;
    return [result.run, [...bytes], day.getTime()];
  },
};

export default {
  async fetch(request) {
    const { client, action, key } = Object.fromEntries(new URL(request.url).searchParams);
    const result = await actions[action](clients[client], key);
    return result instanceof Response ? result : Response.json(result);
  },
};
