import { count, key, milliseconds } from '../../../src/protocol/fields.ts';
import { MAX_HOLDERS } from '../../../src/protocol/limits.ts';
import { LockError } from '../../../src/protocol/lock-error.ts';
import { locksField } from '../../../src/protocol/locks-field.ts';
import { callback, isRecord, optional, parse, record } from '../../../src/protocol/schema.ts';
import type { Locks } from '../../client/locks.ts';
import { acquireFields } from '../../client/options.ts';

export interface PoolOptions<T> {
  /** Makes an object. If it throws, the caller who needed the object gets the error. */
  create: () => T | PromiseLike<T>;
  /** Disposes of an object. Its errors are ignored: the object is gone either way. */
  destroy?: (value: T) => unknown;
  /** Checks an idle object before it is lent again. It fails by giving `false` or by throwing. */
  verify?: (value: T) => unknown;
  /** Cleans an object that comes back. It fails by giving `false` or by throwing. */
  reset?: (value: T) => unknown;
  /** The most objects that exist at once, counting those being made or destroyed. */
  max: number;
  /** How long an unused object is kept. Default: until the pool closes. */
  idleMs?: number;
  /** How long `acquire` may take; 0 means that it never queues. Default: 30,000. */
  waitMs?: number;
  /** Each loan also holds a lease on `key`, so that all processes together use at most `limit` objects. */
  guard?: { locks: Locks; key: string; limit: number };
}

export const poolOptions = record({
  create: callback(),
  destroy: optional(callback()),
  verify: optional(callback()),
  reset: optional(callback()),
  max: count(1, Infinity),
  idleMs: optional(milliseconds(0, Infinity)),
  waitMs: optional(milliseconds(0, Infinity)),
  guard: optional(record({ locks: locksField, key, limit: count(1, MAX_HOLDERS) })),
});

const callOptions = record({ signal: acquireFields.signal });

/** The one option of `acquire` and `use`. */
export function readSignal(options: unknown): AbortSignal | undefined {
  if (options instanceof AbortSignal) {
    throw new LockError('invalid', 'options must be { signal }, not the signal itself.');
  }
  // A spread alone would miss a signal that is a getter of the object's class, as a Request's is.
  const own = isRecord(options) ? { ...options, signal: options.signal } : options;
  return parse(callOptions, own ?? {}, 'options').signal;
}
