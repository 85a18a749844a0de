import { type Backend, edge } from '../sdk/index.ts';
import { UsageError } from './exit.ts';
import { readToken } from './read-token.ts';

/** For `readFlags`, in every command that takes or inspects locks. */
export const backendFlags = {
  url: { type: 'string' },
  'token-file': { type: 'string' },
} as const;

export const backendHelp = `  --url URL          The lock service; default HERDLOCK_URL
  --token-file FILE  Its token; default HERDLOCK_TOKEN`;

type BackendValues = { [Flag in keyof typeof backendFlags]?: string };

/** The service that the flags or the environment name, if they name one. */
export function readService(values: BackendValues): { url: string; token: string } | undefined {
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

/** Nothing if no backend is named, which leaves the choice to `createLocks`. */
export async function openBackend(
  values: BackendValues,
  transport: 'auto' | 'websocket' | 'http' = 'auto',
): Promise<Backend | undefined> {
  const service = readService(values);
  return service && edge({ ...service, transport });
}
