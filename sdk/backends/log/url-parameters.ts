/** Where a MySQL or Memcached URL says to connect, and how, in the words of the usual clients, hosts and ORMs. */
import { readFileSync } from 'node:fs';
import { unescape as decoded } from 'node:querystring';
import { createSecureContext } from 'node:tls';
import { LockError, messageOf } from '../../../src/protocol/lock-error.ts';
import type { Schemes } from './database-url.ts';

/** Node's options for TLS, and whether the certificate must be for the URL's host. */
export interface Tls {
  rejectUnauthorized: boolean;
  verifyIdentity: boolean;
}

/** Of the levels that a URL asks for, the highest wins. `ON` says nothing of checks, and on its own means all of them. */
const [OFF, ON, UNCHECKED, AUTHORITY, IDENTITY] = [0, 1, 2, 3, 4];
const UNCHECKED_IF_ON = -1;

const SWITCH = { true: ON, 1: ON, false: OFF, 0: OFF };
const MODES = {
  ...SWITCH,
  disable: OFF,
  disabled: OFF,
  // Plain text is never tried instead.
  prefer: UNCHECKED,
  preferred: UNCHECKED,
  require: UNCHECKED,
  required: UNCHECKED,
  trust: UNCHECKED,
  skipverify: UNCHECKED,
  verifyca: AUTHORITY,
  verifyidentity: IDENTITY,
  verifyfull: IDENTITY,
};

/** For each parameter, the level that each of its values asks for. */
const LEVELS: Record<string, Record<string, number>> = {
  ssl: MODES,
  tls: MODES,
  sslmode: MODES,
  usessl: SWITCH,
  requiressl: SWITCH,
  sslaccept: { strict: IDENTITY, acceptinvalidcerts: UNCHECKED },
  sslverifycert: { true: AUTHORITY, false: UNCHECKED_IF_ON },
  sslverifyidentity: { true: IDENTITY, false: OFF },
  verifyservercertificate: { true: AUTHORITY, false: UNCHECKED_IF_ON },
};
const FILES: Record<string, string> = { sslca: 'ca', sslrootcert: 'ca', sslcert: 'cert', sslkey: 'key' };

/** An unknown parameter with such a name bears on TLS or on where to connect. Any other is the application's affair. */
const MUST_BE_KNOWN =
  /ssl|tls|cert|crypt|secur|trust|keystore|verify|unauthorized|socket(?!timeout)|pipe$|^ca$|^protocol$/;

function plain(word: string): string {
  return word.toLowerCase().replace(/[-_]/g, '');
}

/** `key` is the same for `ssl-mode`, `ssl_mode` and `sslMode`. */
export function parametersOf(url: URL): { name: string; key: string; value: string }[] {
  return [...url.searchParams].map(([name, value]) => ({ name, key: plain(name), value }));
}

export function hostOf(url: URL): string {
  return url.searchParams.get('host') ?? decoded(url.hostname.replace(/^\[|\]$/g, ''));
}

export function portOf(url: URL, usual: Schemes): number {
  const port = Number(url.searchParams.get('port') ?? (url.port || usual.port));
  if (Number.isInteger(port) && port > 0 && port < 65_536) return port;
  throw new LockError('invalid', `The URL's "port" must be a number from 1 to 65535.`);
}

/** Returns nothing if the URL asks for plain text. `others` are the keys that the caller reads itself. */
export function tlsIn(url: URL, others: string[] = []): Tls | undefined {
  const options: Record<string, unknown> = {};
  const asked: number[] = [];
  for (const { name, key, value } of parametersOf(url)) {
    if (others.includes(key) || !MUST_BE_KNOWN.test(key)) continue;
    try {
      const [file, levels] = [FILES[key], LEVELS[key]];
      if (file) options[file] = readFileSync(value);
      else if (!levels)
        throw new Error('Herdlock does not know it. Leave it out, or pass your own pool or client');
      else if (value.startsWith('{')) Object.assign(options, objectIn(value));
      else if (!Object.hasOwn(levels, plain(value))) throw new Error('Herdlock does not know its value');
      asked.push(levels?.[plain(value)] ?? ON);
    } catch (error) {
      throw new LockError('invalid', `The URL's "${name}" cannot be used: ${messageOf(error)}.`);
    }
  }
  const level = Math.max(
    OFF,
    ...asked,
    asked.includes(UNCHECKED_IF_ON) && asked.includes(ON) ? UNCHECKED : OFF,
  );
  if (level === OFF) return undefined;
  // Prisma gives the server's authority under the name that others use for the client's certificate.
  if (options.cert && !options.key) [options.ca, options.cert] = [options.ca ?? options.cert, undefined];
  try {
    createSecureContext(options);
  } catch (error) {
    throw new LockError(
      'invalid',
      `The URL's "ssl", "ssl-cert" or "ssl-key" cannot be used: ${messageOf(error)}.`,
    );
  }
  return {
    rejectUnauthorized: level !== UNCHECKED,
    verifyIdentity: level === ON || level === IDENTITY,
    ...options,
  };
}

/** The parser's own message would repeat the text, which may have a key in it. */
function objectIn(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    throw new Error('It is not valid JSON');
  }
}
