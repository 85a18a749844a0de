import { LockError } from '../../../src/protocol/lock-error.ts';
import type { Field } from '../../../src/protocol/schema.ts';

/** The schemes of one product. The first is its usual one. */
export interface Schemes {
  names: readonly [string, ...string[]];
  port: number;
}

export const POSTGRES: Schemes = { names: ['postgres', 'postgresql'], port: 5432 };
export const MYSQL: Schemes = { names: ['mysql', 'mariadb'], port: 3306 };
export const REDIS: Schemes = { names: ['redis', 'rediss'], port: 6379 };
export const MEMCACHED: Schemes = { names: ['memcached', 'memcache'], port: 11211 };

/** It also knows a URL that kept its quotes, or is spelled for another library, so that its refusal can say why. */
export function isMeantFor(url: string, { names }: Schemes): boolean {
  const scheme = /^["']?(?:jdbc:)?(\w+)(?:\+\w+)?:\/\//i.exec(url)?.[1];
  return names.some((name) => name === scheme?.toLowerCase());
}

function hasScheme(url: string, { names }: Schemes): boolean {
  return names.some((name) => url.toLowerCase().startsWith(`${name}://`));
}

/** Its messages never repeat the URL, which may have a password in it. */
export function urlField(schemes: Schemes): Field<URL> {
  return {
    read(input, name) {
      const text = typeof input === 'string' || input instanceof URL ? String(input).trim() : '';
      if (!hasScheme(text, schemes)) {
        throw new LockError('invalid', `${name} must start with ${schemes.names[0]}://, and have no quotes.`);
      }
      // Postgres lets a login go with no host if the query names a socket's folder, and `URL` does not.
      const whole = text.replace(/^(postgres(?:ql)?:\/\/[^/]*@)(?=\/.*[?&]host=)/i, '$1localhost');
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
  const host = url.searchParams.get('host') ?? url.hostname.toLowerCase();
  const path = url.pathname.replace(/^\/0?$/, '');
  return `${names[0]}://${host}:${url.searchParams.get('port') ?? (url.port || port)}${path}`;
}
