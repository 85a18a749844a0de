import { type Backend, edge } from 'herdlock';
import { postgres } from 'herdlock/postgres';
import { redis } from 'herdlock/redis';

export function backendAt(url: string, { token, transport, timeoutMs }): Backend {
  if (url.startsWith('postgres:')) return postgres({ url, timeoutMs });
  if (url.startsWith('redis:')) return redis({ url, timeoutMs, durable: true });
  return edge({ url, token, transport, timeoutMs });
}
