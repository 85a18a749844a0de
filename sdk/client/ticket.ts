import type { Ticket } from '../../src/leasing/locker.ts';
import { fence, ID, key, leaseFields, shareFields } from '../../src/protocol/fields.ts';
import { MAX_KEYS } from '../../src/protocol/limits.ts';
import { LockError } from '../../src/protocol/lock-error.ts';
import { field, list, record } from '../../src/protocol/schema.ts';
import { fromBase64Url, toBase64Url } from '../../src/protocol/text.ts';

/** Users keep tickets in queues and databases, so the format has a version. */
const PREFIX = 'herdlock1.';

/** One ticket stands for a `Lease`, and a list for a `MultiLease`. */
export function writeTicket(tickets: Ticket | Ticket[]): string {
  return PREFIX + toBase64Url(JSON.stringify(tickets));
}

export function readTicket(input: unknown): Ticket | Ticket[] {
  const text = typeof input === 'string' ? input.trim() : '';
  if (/^herdlock\d+\./.test(text) && !text.startsWith(PREFIX)) {
    throw new LockError('invalid', 'ticket is from a newer Herdlock. Upgrade this one.');
  }
  try {
    const id = field<string>('an id', (input) => typeof input === 'string' && ID.test(input));
    const one = record({ key, id, fence, terms: record({ ...shareFields, ...leaseFields }) });
    const json: unknown = JSON.parse(fromBase64Url(text.slice(PREFIX.length)));
    return (Array.isArray(json) ? list(one, MAX_KEYS, 'keys') : one).read(json, '');
  } catch {
    throw new LockError('invalid', 'ticket must be the whole string that detach() gave.');
  }
}
