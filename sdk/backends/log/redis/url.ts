/** Reads a URL's parameters here, because one driver ignores them all and the other ignores most. */
import { readFileSync } from 'node:fs';
import type { ConnectionOptions } from 'node:tls';
import { LockError } from '../../../../src/protocol/lock-error.ts';
import { oneOf, parse } from '../../../../src/protocol/schema.ts';
import { quote } from '../../../../src/protocol/text.ts';
import { serverNameOf } from '../ask-port.ts';
import { REDIS } from '../database-url.ts';
import { codeOf } from '../driver.ts';

export interface TcpAddress {
  host: string;
  port: number;
  isTls: boolean;
}

export interface Settings {
  socket: { path: string } | { host: string; port: number; family: number };
  tls: ConnectionOptions | undefined;
  username: string | undefined;
  password: string | undefined;
  db: number;
  name: string | undefined;
}

/** Each is given as a file, under the name that redis-py has for it. */
const TLS_FILES = { ssl_ca_certs: 'ca', ssl_certfile: 'cert', ssl_keyfile: 'key' } as const;

const PARAMETERS = [
  ...['durable', 'keyPrefix', 'db', 'username', 'password', 'socket', 'path', 'family'],
  ...['connectionName', 'client_name', 'protocol', 'ssl', 'tls', 'ssl_cert_reqs', ...Object.keys(TLS_FILES)],
];

function invalid(problem: string): LockError {
  return new LockError('invalid', `The URL's ${problem}`);
}

function choice(query: URLSearchParams, name: string, allowed: string[]): string | undefined {
  const given = query.get(name)?.toLowerCase();
  return given === undefined ? undefined : parse(oneOf(allowed), given, `The URL's ${name}`);
}

function readTls({ protocol, searchParams: query }: URL, host: string): ConnectionOptions | undefined {
  const switches = ['ssl', 'tls'].map((name) => choice(query, name, ['true', 'false', '1', '0']));
  const isAskedFor =
    protocol === 'rediss:' ||
    switches.some((value) => value === 'true' || value === '1') ||
    [...query.keys()].some((name) => name.startsWith('ssl_'));
  if (!isAskedFor) return undefined;
  if (switches.some((value) => value === 'false' || value === '0'))
    throw invalid('ssl or tls is false, and another part of it asks for TLS.');
  const check = choice(query, 'ssl_cert_reqs', ['required', 'none', 'cert_required', 'cert_none']);
  const tls: ConnectionOptions = { servername: serverNameOf(host) };
  if (check) tls.rejectUnauthorized = check.endsWith('required');
  for (const [name, option] of Object.entries(TLS_FILES)) {
    try {
      if (query.has(name)) tls[option] = readFileSync(query.get(name) as string);
    } catch (error) {
      throw invalid(`${name} names a file that cannot be read (${codeOf(error)}).`);
    }
  }
  return tls;
}

function readDatabase({ pathname, searchParams }: URL): number {
  const [db = '0', other = db] = [pathname.slice(1), searchParams.get('db')].filter(Boolean) as string[];
  if (!/^\d+$/.test(db) || other !== db) throw invalid('path or db must give one database, by its number.');
  return Number(db);
}

export function readUrl(url: URL): { settings: Settings; durable: boolean; keyPrefix: string } {
  const query = url.searchParams;
  for (const name of query.keys()) {
    if (query.getAll(name).length > 1) throw invalid(`parameter ${quote(name)} is given twice.`);
    if (!PARAMETERS.includes(name))
      throw invalid(`parameter ${quote(name)} is not supported. Leave it out, or pass your own client.`);
  }
  // The replies mean the same in both versions of the protocol.
  choice(query, 'protocol', ['2', '3']);
  const host = url.hostname.replace(/^\[|\]$/g, '') || 'localhost';
  const path = query.get('socket') ?? query.get('path');
  const family = Number(choice(query, 'family', ['0', '4', '6']) ?? 0);
  const login = (part: 'username' | 'password') =>
    decodeURIComponent(url[part]) || query.get(part) || undefined;
  return {
    settings: {
      socket: path ? { path } : { host, port: Number(url.port) || REDIS.port, family },
      tls: readTls(url, host),
      username: login('username'),
      password: login('password'),
      db: readDatabase(url),
      name: query.get('connectionName') ?? query.get('client_name') ?? undefined,
    },
    durable: choice(query, 'durable', ['true', 'false']) === 'true',
    keyPrefix: query.get('keyPrefix') ?? '',
  };
}
