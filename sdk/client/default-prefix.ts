import { text } from '../../src/protocol/fields.ts';
import { MAX_KEY_BYTES } from '../../src/protocol/limits.ts';
import { LockError } from '../../src/protocol/lock-error.ts';
import { parse } from '../../src/protocol/schema.ts';
import type { Platform } from '../platform/platform.ts';

export const prefixField = text(0, MAX_KEY_BYTES - 1);

/** The prefix of a client that was given none. */
export function defaultPrefix(host: Pick<Platform, 'env'>): string {
  const prefix = host.env('HERDLOCK_PREFIX')?.trim() ?? '';
  // Some readers of a .env file keep its quotes. Two hosts that differed by them would not exclude each other.
  if (/^["']/.test(prefix)) throw new LockError('invalid', 'HERDLOCK_PREFIX must have no quotes around it.');
  return parse(prefixField, prefix, 'HERDLOCK_PREFIX');
}
