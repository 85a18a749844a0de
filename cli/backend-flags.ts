import { existsSync } from 'node:fs';
import { partsOf } from '../sdk/backends/backend.ts';
import { databaseAt, isDatabaseUrl } from '../sdk/backends/log/from-url.ts';
import { localBackend } from '../sdk/backends/sqlite/default-file.ts';
import { nodeDriver } from '../sdk/backends/sqlite/driver.ts';
import { type Backend, createLocks, type EdgeOptions, edge, type Locks } from '../sdk/index.ts';
import { sqlite } from '../sdk/sqlite.ts';
import { secretsIn } from '../src/protocol/secrets.ts';
import { UsageError } from './exit.ts';
import { readToken } from './read-token.ts';
import { quoted } from './terminal.ts';

/** For `readFlags`, in every command that takes or inspects locks. */
export const backendFlags = {
  url: { type: 'string' },
  'token-file': { type: 'string' },
  sqlite: { type: 'string' },
} as const;

/** For the commands with which an operator changes a key. */
export const adminFlags = { reason: { type: 'string' }, json: { type: 'boolean' }, ...backendFlags } as const;

export const backendHelp = `  --url URL          The lock service or database; default HERDLOCK_URL
  --token-file FILE  The service's token; default HERDLOCK_TOKEN
  --sqlite FILE      Lock in this file instead, on this host only`;

const NEEDS_NEWER_NODE = `needs Node 22.13 or later, and this is ${process.version}`;

export type BackendValues = { [Flag in keyof typeof backendFlags]?: string };

function readUrl(values: BackendValues): string | undefined {
  if (values.sqlite !== undefined) {
    if (values.url === undefined && values['token-file'] === undefined) return undefined;
    throw new UsageError('Give --sqlite, or a service with --url and --token-file, but not both.');
  }
  // An unset shell variable in `--url "$URL"` must not turn a lock across machines into a local one.
  if (values.url?.trim() === '') throw new UsageError('--url is empty. Give the URL of the lock service.');
  const url = (values.url ?? process.env.HERDLOCK_URL)?.trim();
  if (values['token-file'] === undefined || (url && !isDatabaseUrl(url))) return url;
  if (url) throw new UsageError("--token-file is for a service. A database's login goes in its URL.");
  throw new UsageError('--token-file needs a service: give --url or set HERDLOCK_URL.');
}

/** The database that the flags or the environment name, if they name one. */
function readDatabase(values: BackendValues): Backend | undefined {
  return databaseAt(readUrl(values) ?? '', values.url === undefined ? 'HERDLOCK_URL' : '--url');
}

/** The service that the flags or the environment name, if they name one. */
export function readService(values: BackendValues): { url: string; token: string } | undefined {
  const url = readUrl(values);
  if (!url || isDatabaseUrl(url)) return undefined;
  // The service's own list of secrets will do: a client shows the first.
  const [token] = secretsIn(readToken(values['token-file']));
  if (!token) throw new UsageError('The service needs a token: give --token-file or set HERDLOCK_TOKEN.');
  return { url, token };
}

/** Names the backend for a person, with no password or token. */
export function describeBackend(values: BackendValues): string {
  const database = readDatabase(values);
  return (database ? partsOf(database).name : readUrl(values)) ?? `sqlite:${values.sqlite}`;
}

/** `flag` is how the user named the file. */
export function fileBackend(flag: string, path: string): Backend {
  if (path === '' || path === ':memory:') {
    throw new UsageError(`${flag} needs a file: a lock in memory would exclude no other process.`);
  }
  if (!nodeDriver()) throw new UsageError(`${flag} ${NEEDS_NEWER_NODE}.`);
  return sqlite({ path });
}

function namedBackend(values: BackendValues, transport?: EdgeOptions['transport']): Backend | undefined {
  const service = readService(values);
  if (service) return edge({ ...service, transport });
  return values.sqlite === undefined ? readDatabase(values) : fileBackend('--sqlite', values.sqlite);
}

function howToNameOne(): string {
  const local = nodeDriver()
    ? 'To lock on this host only, give --sqlite FILE'
    : `Locking in a file ${NEEDS_NEWER_NODE}`;
  return `Give --url or set HERDLOCK_URL. ${local}.`;
}

/**
 * For commands that take locks. They never use the default file: cron and its like drop a shell's variables, and
 * each host would then lock for itself.
 */
export function openBackend(values: BackendValues, transport?: EdgeOptions['transport']): Backend {
  const backend = namedBackend(values, transport);
  if (backend) return backend;
  throw new UsageError(`There is no backend. ${howToNameOne()}`);
}

/**
 * For commands that take no lock. They look at the default file where `createLocks` would use it. A mistyped file
 * would be made, and every key in it would look free.
 */
export function openExistingBackend(values: BackendValues): Backend {
  const backend = namedBackend(values) ?? localBackend(howToNameOne());
  if (values.sqlite === undefined || existsSync(values.sqlite)) return backend;
  throw new UsageError(
    `There is no file ${quoted(values.sqlite)}. Give --sqlite the file that the holders use.`,
  );
}

/** Makes one call to the backend that `openExistingBackend` gives. */
export function withClient<T>(values: BackendValues, call: (locks: Locks) => Promise<T>): Promise<T> {
  const locks = createLocks({ backend: openExistingBackend(values) });
  return call(locks).finally(() => locks.close());
}
