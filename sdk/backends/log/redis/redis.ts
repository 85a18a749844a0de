import type { Clock } from '../../../../src/leasing/clock.ts';
import { flag, text } from '../../../../src/protocol/fields.ts';
import { LockError } from '../../../../src/protocol/lock-error.ts';
import { field, isRecord, optional, record } from '../../../../src/protocol/schema.ts';
import { quote } from '../../../../src/protocol/text.ts';
import type { Backend } from '../../backend.ts';
import { type StoreOptions, storeBackend, storeFields } from '../backend.ts';
import { addressOf, REDIS, urlField } from '../database-url.ts';
import { type Client, clientOver, clientsAt, type DriverClient } from './clients.ts';
import { RedisStore } from './redis-store.ts';
import { BorrowedSource, OwnSource, type Source } from './sources.ts';
import { readUrl } from './url.ts';

/** A client or a cluster from `ioredis`, or a connected one from `redis`. */
export interface RedisClient {
  duplicate(): unknown;
}

export type RedisOptions = StoreOptions & {
  /** The server never forgets a write, so leases have the scope `global`. A URL may say `?durable=true`. */
  durable?: boolean;
  /** Goes before Herdlock's keys in Redis. It must repeat a client's own. A URL may say `?keyPrefix=`. */
  keyPrefix?: string;
} & ({ url: string | URL; client?: undefined } | { client: RedisClient; url?: undefined });

const redisOptions = record({
  url: optional(urlField(REDIS)),
  client: optional(
    field<DriverClient>(
      'a client from ioredis or redis',
      (input) => isRecord(input) && typeof input.duplicate === 'function' && typeof input.eval === 'function',
    ),
  ),
  durable: optional(flag),
  keyPrefix: optional(text(0, 1024)),
  ...storeFields,
});

/** Returns what Herdlock must put before its keys, given what the client's driver does. */
function prefixBeside({ keyPrefix: inDriver }: Client, wanted: string | undefined): string {
  if (!inDriver) return wanted ?? '';
  if (inDriver === wanted) return '';
  throw new LockError(
    'invalid',
    `redis(): the client has the keyPrefix ${quote(inDriver)}, which hides its locks from clients that lack it. ` +
      'Pass the same keyPrefix to redis() and put ?keyPrefix= in every URL, or use a client that has none.',
  );
}

interface Way {
  sourceFor(giveUpMs: number, clock: Clock): Source;
  prefix: string;
  isDurable: boolean;
}

function wayAt(url: URL, keyPrefix: string | undefined): Way {
  const given = readUrl(url);
  const makeClient = clientsAt(given.settings);
  return {
    sourceFor: (giveUpMs, clock) => new OwnSource(() => makeClient(giveUpMs), giveUpMs, clock),
    prefix: keyPrefix ?? given.keyPrefix,
    isDurable: given.durable,
  };
}

function wayOver(client: Client, keyPrefix: string | undefined): Way {
  return {
    sourceFor: (giveUpMs, clock) => new BorrowedSource(client, giveUpMs, clock),
    prefix: prefixBeside(client, keyPrefix),
    isDurable: false,
  };
}

/** Locks in Redis or Valkey, with the service's rules. A `client` stays yours, and is never closed. */
export function redis(options: RedisOptions): Backend {
  const { url, client, durable, keyPrefix, ...rest } = redisOptions.read(
    options,
    'The argument of redis()',
    'redis(): ',
  );
  if (!url === !client) throw new LockError('invalid', 'redis() takes either { url } or { client }.');
  const way = url ? wayAt(url, keyPrefix) : wayOver(clientOver(client as DriverClient), keyPrefix);
  const isDurable = durable ?? way.isDurable;
  return storeBackend(
    {
      product: 'Redis',
      address: url && addressOf(url, REDIS),
      scope: isDurable ? 'global' : 'shard',
      isBorrowed: !url,
      open: (giveUpMs, { clock }, report) =>
        new RedisStore(way.sourceFor(giveUpMs, clock), {
          prefix: way.prefix,
          isDurable,
          giveUpMs,
          clock,
          report,
        }),
    },
    rest,
  );
}
