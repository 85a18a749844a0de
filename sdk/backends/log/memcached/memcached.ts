import { isDone, type Locker, type LockRequest, layer } from '../../../../src/leasing/locker.ts';
import { SubstituteGrant } from '../../../../src/leasing/several/grant-set.ts';
import { LockError } from '../../../../src/protocol/lock-error.ts';
import { field, isRecord, optional, record } from '../../../../src/protocol/schema.ts';
import type { Backend } from '../../backend.ts';
import { serverNameOf } from '../ask-port.ts';
import { type StoreOptions, storeBackend, storeFields } from '../backend.ts';
import { addressOf, MEMCACHED, urlField } from '../database-url.ts';
import { ignore, loadDriver } from '../driver.ts';
import { hostOf, portOf, tlsIn } from '../url-parameters.ts';
import { MemcachedStore, type Server } from './memcached-store.ts';

/** A `Memcache` from `memcache`, with one server. */
export interface MemcachedClient {
  readonly nodes: readonly unknown[];
}

export type MemcachedOptions = StoreOptions &
  ({ url: string | URL; client?: undefined } | { client: MemcachedClient; url?: undefined });

/** A key's whole state must fit in one item, which is 1 MB by default. */
const MAX_WAITERS_IN_AN_ITEM = 1000;

const memcachedOptions = record({
  url: optional(urlField(MEMCACHED)),
  client: optional(
    field<{ nodes: [Server] }>(
      'a client from memcache that has one server (for several, use failover)',
      (input) => isRecord(input) && Array.isArray(input.nodes) && input.nodes.length === 1,
    ),
  ),
  ...storeFields,
});

interface MemcachedDriver {
  createNode(host: string, port: number, options: object): Server;
}

function tlsOptionsIn(url: URL): object | undefined {
  const asked = new URL(url);
  if (url.protocol === 'memcaches:') asked.searchParams.append('tls', 'true');
  const tls = tlsIn(asked);
  if (!tls) return undefined;
  const servername = serverNameOf(hostOf(url));
  return { servername, ...tls, ...(!tls.verifyIdentity && { checkServerIdentity: ignore }) };
}

function serversAt(url: URL): (giveUpMs: number) => Server {
  const { username, password } = url;
  const [host, port] = [hostOf(url), portOf(url, MEMCACHED)];
  if (username || password) {
    throw new LockError(
      'invalid',
      'A Memcached URL takes no login: SASL needs the binary protocol, which Herdlock does not use.',
    );
  }
  if (!host || host.startsWith('/'))
    throw new LockError('invalid', 'A Memcached URL needs a host. Its driver cannot use a Unix socket.');
  if (host.includes(','))
    throw new LockError('invalid', 'A Memcached URL names one server. For several, use failover.');
  const tls = tlsOptionsIn(url);
  const { driver } = loadDriver<MemcachedDriver>(['memcache'], 'Memcached', 'client');
  return (timeout) => driver.createNode(host, port, { timeout, tls });
}

function cannotKeep(what: string): LockError {
  return new LockError(
    'invalid',
    `Memcached may evict anything, so it cannot keep ${what}. Use another backend.`,
  );
}

function checkTerms({ mode }: LockRequest): void {
  if (mode === 'once') throw cannotKeep('the result of once');
  if (mode === 'rate') throw cannotKeep('the rate of a throttle');
}

/** After an eviction, only the clients' clocks would keep fences rising. That is too weak a promise to make. */
function withinMemcachedsMeans(inner: Locker): Locker {
  return layer(inner, {
    checkTerms,
    async acquire(request, wait) {
      // A group asks only a key's first member beforehand.
      checkTerms(request);
      const maxQueue = Math.min(request.terms.maxQueue ?? Infinity, MAX_WAITERS_IN_AN_ITEM);
      const outcome = await inner.acquire({ ...request, terms: { ...request.terms, maxQueue } }, wait);
      return isDone(outcome) ? outcome : new SubstituteGrant(outcome);
    },
    administer: (_key, { op }) =>
      Promise.reject(cannotKeep(op === 'forget' ? 'the result of once' : 'a cap')),
    resume: () =>
      Promise.reject(new LockError('invalid', 'Memcached has no fences, so it cannot resume a lease.')),
  });
}

/** Locks in one Memcached server, with the service's rules but no fences. A `client` stays yours, and is never closed. */
export function memcached(options: MemcachedOptions): Backend {
  const { url, client, ...rest } = memcachedOptions.read(
    options,
    'The argument of memcached()',
    'memcached(): ',
  );
  if (!url === !client) throw new LockError('invalid', 'memcached() takes either { url } or { client }.');
  const given = client?.nodes[0] as Server;
  const serverFor = url ? serversAt(url) : () => given;
  const isBorrowed = !url;
  return storeBackend(
    {
      product: 'Memcached',
      address: url ? addressOf(url, MEMCACHED) : `memcached://${given.id}`,
      scope: 'shard',
      isBorrowed,
      open: (giveUpMs, { clock }) => new MemcachedStore(serverFor(giveUpMs), !isBorrowed, clock),
      wrap: withinMemcachedsMeans,
    },
    rest,
  );
}
