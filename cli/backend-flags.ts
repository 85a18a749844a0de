import { defaultFileBackend } from '../sdk/backends/sqlite/default-file.ts';
import { nodeDriver } from '../sdk/backends/sqlite/source.ts';
import { type Backend, edge } from '../sdk/index.ts';
import { sqlite } from '../sdk/sqlite.ts';
import { UsageError } from './exit.ts';
import { readToken } from './read-token.ts';

/** For `readFlags`, in every command that takes or inspects locks. */
export const backendFlags = {
  url: { type: 'string' },
  'token-file': { type: 'string' },
  sqlite: { type: 'string' },
} as const;

export const backendHelp = `  --url URL          The lock service; default HERDLOCK_URL
  --token-file FILE  Its token; default HERDLOCK_TOKEN
  --sqlite FILE      Lock in this file instead, on this host only`;

type BackendValues = { [Flag in keyof typeof backendFlags]?: string };

/** The service that the flags or the environment name, if they name one. */
export function readService(values: BackendValues): { url: string; token: string } | undefined {
  if (values.sqlite !== undefined) {
    if (values.url === undefined && values['token-file'] === undefined) return undefined;
    throw new UsageError('Give --sqlite, or a service with --url and --token-file, but not both.');
  }
  // An unset shell variable in `--url "$URL"` must not turn a lock across machines into a local one.
  if (values.url?.trim() === '') throw new UsageError('--url is empty. Give the URL of the lock service.');
  const url = (values.url ?? process.env.HERDLOCK_URL)?.trim();
  if (!url) {
    if (values['token-file'] === undefined) return undefined;
    throw new UsageError('--token-file needs a service: give --url or set HERDLOCK_URL.');
  }
  // The service's own list of secrets will do: a client shows the first.
  const token = readToken(values['token-file'])?.split(',')[0]?.trim();
  if (!token) throw new UsageError('The service needs a token: give --token-file or set HERDLOCK_TOKEN.');
  return { url, token };
}

function fileBackend(path: string): Backend {
  if (path === '' || path === ':memory:') {
    throw new UsageError('--sqlite needs a file: a lock in memory would exclude no other process.');
  }
  if (!nodeDriver())
    throw new UsageError(`--sqlite needs Node 22.13 or later, and this is ${process.version}.`);
  return sqlite({ path });
}

/** The backend that the flags or the environment name, else the one that `createLocks` defaults to. */
export async function openBackend(
  values: BackendValues,
  transport: 'auto' | 'websocket' | 'http' = 'auto',
): Promise<Backend> {
  const service = readService(values);
  if (service) return edge({ ...service, transport });
  const backend = values.sqlite === undefined ? defaultFileBackend() : fileBackend(values.sqlite);
  if (backend) return backend;
  throw new UsageError(
    'There is no backend. Give --url or set HERDLOCK_URL; to lock on this host only, give --sqlite FILE.',
  );
}
