import { parts } from '#parts';
import { platform } from '#platform';
import { LockError } from '../../src/protocol/lock-error.ts';
import { parse } from '../../src/protocol/schema.ts';
import type { Backend } from '../backends/backend.ts';
import { edge, urlField } from '../backends/edge/edge.ts';
import { createLocksOn } from './client.ts';
import type { Locks, LocksOptions } from './locks.ts';

/** Makes a client. It does no I/O until its first call, so it may be made at module scope, in a Worker too. */
export function createLocks(options?: LocksOptions): Locks {
  return createLocksOn(platform, options, parts, defaultBackend);
}

function defaultBackend(): Backend | undefined {
  const url = platform.env('HERDLOCK_URL')?.trim();
  const token = platform.env('HERDLOCK_TOKEN')?.trim();
  if (!url) return parts.localBackend?.();
  const database = parts.databaseAt?.(url, 'HERDLOCK_URL');
  if (database) return database;
  if (!token) throw new LockError('invalid', 'HERDLOCK_URL is set, but HERDLOCK_TOKEN is not. Set it too.');
  return edge({ url: parse(urlField, url, 'HERDLOCK_URL'), token });
}
