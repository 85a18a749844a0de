import { LockError } from '../../../src/protocol/lock-error.ts';
import type { Field } from '../../../src/protocol/schema.ts';

/** The schemes of one product. The first is its usual one. */
export interface Schemes {
  names: readonly [string, ...string[]];
  port: number;
}

export const POSTGRES: Schemes = { names: ['postgres', 'postgresql', 'postgis', 'pgsql'], port: 5432 };
export const MYSQL: Schemes = { names: ['mysql', 'mariadb', 'mysql2', 'trilogy'], port: 3306 };
export const REDIS: Schemes = { names: ['redis', 'rediss', 'valkey', 'valkeys', 'unix'], port: 6379 };
export const MEMCACHED: Schemes = { names: ['memcached', 'memcache', 'memcaches'], port: 11211 };

const TLS_SCHEMES: Record<string, string> = { rediss: 'rediss', valkeys: 'rediss', memcaches: 'memcaches' };

/** JDBC puts its name before the scheme, and SQLAlchemy puts a driver's name after it. */
const SCHEME = /^(["']?)(?:jdbc:)?(\w+)(?:\+(\w+))?:\/\//i;

/** It also knows a URL that kept its quotes, so that its refusal can say why. */
export function isMeantFor(url: string, { names }: Schemes): boolean {
  const scheme = SCHEME.exec(url)?.[2];
  return names.some((name) => name === scheme?.toLowerCase());
}

/** Returns the URL with the scheme that the product's driver knows. */
function withUsualScheme(url: string, schemes: Schemes, name: string): string {
  const [start = '', quote, scheme = '', suffix = ''] =
    SCHEME.exec(url)?.map((part) => part?.toLowerCase()) ?? [];
  const [usual] = schemes.names;
  if (quote || !isMeantFor(url, schemes)) {
    throw new LockError('invalid', `${name} must start with ${usual}://, and have no quotes.`);
  }
  const rest = url.slice(start.length);
  if (schemes === REDIS && [scheme, suffix].some((word) => word === 'unix' || word === 'socket')) {
    return rest.replace(/^([^/]*@)?([^?]*)\??/, 'redis://$1localhost?socket=$2&').replace(/&$/, '');
  }
  // Only a driver's name may be dropped. Any other word may ask for TLS, or for another kind of server.
  if (suffix && (![POSTGRES, MYSQL].includes(schemes) || /tls|ssl|srv/.test(suffix))) {
    throw new LockError('invalid', `${name} starts with ${start}, and Herdlock does not know "+${suffix}".`);
  }
  return `${TLS_SCHEMES[scheme] ?? usual}://${rest}`;
}

/** Its messages never repeat the URL, which may have a password in it. */
export function urlField(schemes: Schemes): Field<URL> {
  return {
    read(input, name) {
      const given = typeof input === 'string' || input instanceof URL ? String(input).trim() : '';
      const text = withUsualScheme(given, schemes, name);
      // A login may go with no host if the query names a socket, which `URL` does not allow.
      const whole = text.replace(
        /^((?:postgres|mysql):\/\/[^/]*@)(?=\/.*[?&](?:host|\w*socket\w*)=)/i,
        '$1localhost',
      );
      const url = URL.canParse(whole) ? new URL(whole) : undefined;
      // With a bare / ? or # in it, part of a password is read as the host and the path, which messages show.
      if (url && !`${url.pathname}${url.search}${url.hash}`.includes('@') && isDecodable(url)) return url;
      throw new LockError(
        'invalid',
        `${name} is not a valid URL. Percent-encode any of @ / ? # % in its user, password or query.`,
      );
    },
  };
}

function isDecodable({ username, password }: URL): boolean {
  try {
    decodeURIComponent(`${username}:${password}`);
    return true;
  } catch {
    return false;
  }
}

/** Names the server and the database, and is the same for every login and spelling of the scheme. */
export function addressOf(url: URL, { names, port }: Schemes): string {
  const host = url.searchParams.get('host') ?? url.searchParams.get('socket') ?? url.hostname.toLowerCase();
  const path = url.pathname.replace(/^\/0?$/, '');
  return `${names[0]}://${host}:${url.searchParams.get('port') ?? (url.port || port)}${path}`;
}
