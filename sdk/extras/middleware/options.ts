/** Turns the options of `lock` and a request into the keys to take and the options to take them with. */
import { key as keyField, milliseconds } from '../../../src/protocol/fields.ts';
import { keyList } from '../../../src/protocol/key-list.ts';
import { MAX_KEYS } from '../../../src/protocol/limits.ts';
import { callback, field, isRecord, optional, parse, record } from '../../../src/protocol/schema.ts';
import type { Lease, MultiLease } from '../../client/lease.ts';
import type { Keys } from '../../client/locks.ts';
import { type AcquireOptions, acquireFields, termsOf } from '../../client/options.ts';

/** One key, several, or `null` to handle the request without a lock. */
export type RequestKey = string | Keys | null;

/** The lease that a handler gets for such a key. A key of type `any`, such as a field of a body, counts as one. */
export type LeaseFor<Key> = unknown extends Key
  ? Lease
  : Key extends string
    ? Lease
    : Key extends null
      ? undefined
      : MultiLease;

export type From<Request, T> = (request: Request) => T | PromiseLike<T>;

interface LockSettings extends Omit<AcquireOptions, 'signal'> {
  /** How long a response that has begun may go on after a hang-up, before it loses the lease. Default 30,000. */
  afterHangUpMs?: number;
}

export interface LockOptions<Request, Key extends RequestKey = string> extends LockSettings {
  /** Returns the key that this request must hold, several keys, or `null` for none. */
  key: From<Request, Key>;
}

/** The options, or a function that returns them for each request. That function may give the key itself. */
export type OptionsFor<Request, Key extends RequestKey> =
  LockOptions<Request, Key> | From<Request, LockSettings & { key: Key | From<Request, Key> }>;

// The only signal is the request's own.
const { signal: _, ...callFields } = acquireFields;
const settingFields = { afterHangUpMs: optional(milliseconds(0, Infinity)), ...callFields };
const fixedOptions = record({ key: callback(), ...settingFields });
const requestOptions = record({ key: optional(field('a key', () => true)), ...settingFields });
const keysField = keyList(MAX_KEYS);

/** Throws at once if fixed options are bad, so that the application fails when it starts. */
export function optionsReader<Request>(
  given: OptionsFor<Request, RequestKey>,
): (request: Request) => Promise<LockSettings & { key: RequestKey }> {
  if (typeof given !== 'function') termsOf(parse(fixedOptions, given, 'options'));

  return async (request) => {
    const options = typeof given === 'function' ? await given(request) : given;
    const settings = parse(requestOptions, options, isRecord(given) ? 'options' : 'The result of options()');
    const { key } = options;
    if (typeof key !== 'function') return { ...settings, key: readKey(key, 'key') };
    return { ...settings, key: readKey(await key(request), 'The result of key()') };
  };
}

/** Only `null` skips the lock. `undefined` is what a missing header or parameter gives, and is refused. */
function readKey(key: unknown, name: string): RequestKey {
  if (key === null) return null;
  return Array.isArray(key) ? parse(keysField, key, name) : parse(keyField, key, name);
}
