import type { AttemptGrant } from '../../src/leasing/attempt-grant.ts';
import { type Done, isDone } from '../../src/leasing/locker.ts';
import { onceFields } from '../../src/protocol/fields.ts';
import { aboutKey, LockError, messageOf } from '../../src/protocol/lock-error.ts';
import type { Json, OnceFields, ReleaseOptions } from '../../src/protocol/messages.ts';
import { type Field, record } from '../../src/protocol/schema.ts';
import { acquireKey } from './acquire.ts';
import type { ClientContext } from './context.ts';
import { handleOf } from './handle-of.ts';
import type { Lease } from './lease.ts';
import { type DefaultOptions, onceCallFields } from './options.ts';
import {
  type Codec,
  packValue,
  reportUnshared,
  type Sharing,
  shareField,
  toWire,
  unpackValue,
} from './shared-result.ts';

export interface OnceOptions<T = unknown, Encoded = Json>
  extends Omit<DefaultOptions, 'failsafe' | 'keepMs'>,
    OnceFields {
  /** How a result that has no equal copy, such as an instance of a class, is stored. `false` stores none. */
  share?: boolean | Codec<T, Encoded>;
}

/** One run of the work of a `once`. */
export interface Attempt extends Pick<Lease, 'key' | 'scope' | 'signal' | 'renew'> {
  /** Counted from 1. Above that, an earlier run threw or died, and may have done a part of the work. */
  readonly attempt: number;
  readonly fence: number;
}

export const onceOptions = record({
  ...onceCallFields,
  ...onceFields,
  share: shareField,
}) as Field<OnceOptions>;

export async function once<T>(
  client: ClientContext,
  key: string,
  work: (attempt: Attempt) => T | PromiseLike<T>,
  options: OnceOptions<T, unknown>,
): Promise<T> {
  const { fingerprint, retainMs, share } = options;
  const handle = await acquireKey(client, key, 'once', {
    ...options,
    failsafe: 'deny',
    fields: { fingerprint, retainMs },
  });
  if (isDone(handle)) return storedResult(key, handle, share);

  // No layer wraps the grant of a `once`, since none may stand in for it.
  const grant = handle.grant as AttemptGrant;
  const { scope, renew } = handle.asLease();
  try {
    const value = await handle.run(work, {
      key,
      scope,
      renew,
      attempt: grant.attempt,
      fence: grant.fence,
      get signal() {
        return handle.signal();
      },
      [handleOf]: () => handle,
    });
    await grant.succeed(await toStore(client, key, value, share)).catch((error) => {
      throw Object.assign(aboutKey(key, error) as LockError, { value });
    });
    return value;
  } finally {
    await handle.release({});
  }
}

/** The work has succeeded, so nothing here may fail: a result that cannot be stored is marked as left out. */
async function toStore<T>(
  { emit }: ClientContext,
  key: string,
  result: T,
  share: Sharing<T>,
): Promise<ReleaseOptions> {
  if (share === false) return { omitted: true };
  if (typeof share !== 'object' && result === undefined) return {};
  const onUnshared = reportUnshared(emit, key);
  let packed: string | undefined;
  try {
    packed =
      typeof share === 'object'
        ? JSON.stringify((await share.encode(result)) ?? null)
        : packValue(result, onUnshared);
  } catch (error) {
    onUnshared(error);
  }
  const value = toWire(packed, onUnshared);
  return value === undefined ? { omitted: true } : { value };
}

async function storedResult<T>(key: string, { value, omitted }: Done, share: Sharing<T>): Promise<T> {
  const refuse = (why: unknown): never => {
    throw aboutKey(key, new LockError('invalid', `The work has succeeded already, but ${messageOf(why)}`));
  };
  if (omitted)
    refuse(
      'its result was not stored: it was too large, or could not be copied. Return less, such as an id.',
    );
  if (typeof share === 'object') return share.decode(value);
  return unpackValue(value, (error) => refuse(`its result cannot be read. ${messageOf(error)}`)) as T;
}
