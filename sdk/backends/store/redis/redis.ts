import { flag } from '../../../../src/protocol/fields.ts';
import { LockError } from '../../../../src/protocol/lock-error.ts';
import { field, isRecord, oneOf, optional, parse, record } from '../../../../src/protocol/schema.ts';
import type { Backend } from '../../backend.ts';
import { type StoreOptions, storeBackend, storeFields } from '../backend.ts';
import { addressOf, REDIS, urlField } from '../database-url.ts';
import { type AnyClient, sourceOver, sourcesAt } from './clients.ts';
import { RedisStore } from './redis-store.ts';

/** A client or a cluster from `ioredis`, or a connected one from `redis`. */
export interface RedisClient {
  duplicate(): unknown;
}

export type RedisOptions = StoreOptions & {
  /** The server never forgets a write, so leases have the scope `global`. A URL may say `?durable=true`. */
  durable?: boolean;
} & ({ url: string | URL; client?: undefined } | { client: RedisClient; url?: undefined });

const redisOptions = record({
  url: optional(urlField(REDIS)),
  client: optional(
    field<AnyClient>(
      'a client from ioredis or redis',
      (input) => isRecord(input) && typeof input.duplicate === 'function' && typeof input.eval === 'function',
    ),
  ),
  durable: optional(flag),
  ...storeFields,
});

/** Takes Herdlock's own parameter out of the URL, since a driver would read it as one of its options. */
function takeDurable({ searchParams }: URL): boolean {
  const given = parse(oneOf(['true', 'false']), searchParams.get('durable') ?? 'false', "The URL's durable");
  searchParams.delete('durable');
  return given === 'true';
}

/** Locks in Redis or Valkey, with the service's rules. A `client` stays yours, and is never closed. */
export function redis(options: RedisOptions): Backend {
  const { url, client, durable, ...rest } = redisOptions.read(
    options,
    'The argument of redis()',
    'redis(): ',
  );
  if (!url === !client) throw new LockError('invalid', 'redis() takes either { url } or { client }.');
  const isDurableByUrl = url !== undefined && takeDurable(url);
  const isDurable = durable ?? isDurableByUrl;
  const sourceFor = url ? sourcesAt(url.href) : () => sourceOver(client as AnyClient);
  return storeBackend(
    {
      product: 'Redis',
      address: url && addressOf(url, REDIS),
      scope: isDurable ? 'global' : 'shard',
      isBorrowed: !url,
      open: (giveUpMs, { clock }) => new RedisStore(sourceFor(giveUpMs), isDurable, giveUpMs, clock),
    },
    rest,
  );
}
