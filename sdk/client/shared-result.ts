/**
 * How a holder's value reaches other callers. `complete` sends the value. A single flight sends `{ result }`, or
 * `{ encoded }` if the user encoded it: the names differ so that a client that cannot decode never takes an encoded
 * result for a plain one.
 */
import { isSendable } from '../../src/protocol/fields.ts';
import { MAX_VALUE_BYTES, MAX_VALUE_DEPTH } from '../../src/protocol/limits.ts';
import { aboutKey, LockError, messageOf } from '../../src/protocol/lock-error.ts';
import type { Json } from '../../src/protocol/messages.ts';
import { field, isRecord, optional } from '../../src/protocol/schema.ts';
import type { Emit } from '../layers/events.ts';
import { decode, encode } from './encoding.ts';

export interface Codec<T, Encoded> {
  /** Returns what stands for the result. It travels through `JSON.stringify` and `JSON.parse`. */
  encode(result: T): Encoded | PromiseLike<Encoded>;
  decode(encoded: Encoded): T | PromiseLike<T>;
}

export type Sharing<T, Encoded = unknown> = boolean | Codec<T, Encoded> | undefined;

export const shareField = optional(
  field<boolean | Codec<never, unknown>>('true, false or the functions { encode, decode }', (input) =>
    isRecord(input)
      ? typeof input.encode === 'function' && typeof input.decode === 'function'
      : typeof input === 'boolean',
  ),
);

/** A result in an object, so that `undefined` can be a result too. */
export interface Found<T> {
  result: T;
  /** The JSON from which a copy can be made, if one can. */
  packed?: string;
}

/** Is told why a value does not reach other callers. It returns nothing, which stands in for the value. */
export type OnUnshared = (reason: unknown) => undefined;

export function reportUnshared(emit: Emit, key: string): OnUnshared {
  return (cause) => {
    const error = new LockError('invalid', `The result is not shared. ${messageOf(cause)}`, { cause });
    emit({ type: 'unshared', key, error: aboutKey(key, error) as LockError });
  };
}

export function packValue(value: unknown, onUnshared: OnUnshared): string | undefined {
  try {
    return value === undefined ? undefined : encode(value);
  } catch (error) {
    return onUnshared(error);
  }
}

export function unpackValue(json: Json | undefined, onUnshared: OnUnshared): unknown {
  try {
    return json === undefined ? undefined : decode(json);
  } catch (error) {
    return onUnshared(error);
  }
}

/** Returns the value for a release, if it is within the protocol's limits. */
export function toWire(packed: string | undefined, onUnshared: OnUnshared): Json | undefined {
  if (packed === undefined) return undefined;
  const json: Json = JSON.parse(packed);
  if (isSendable(json)) return json;
  return onUnshared(`It is over ${MAX_VALUE_BYTES} bytes or ${MAX_VALUE_DEPTH} levels, too large to send.`);
}

export async function pack<T>(
  { result }: Found<T>,
  share: Sharing<T>,
  onUnshared: OnUnshared,
): Promise<Found<T>> {
  if (typeof share === 'object')
    return { result, packed: JSON.stringify({ encoded: (await share.encode(result)) ?? null }) };
  return { result, packed: packValue(result === undefined ? {} : { result }, onUnshared) };
}

/** Makes a new copy on each call. It returns nothing for a value that is no result, or that it cannot decode. */
export async function unpack<T>(
  packed: string | undefined,
  share: Sharing<T>,
  onUnshared: OnUnshared,
): Promise<Found<T> | undefined> {
  const value = packed && unpackValue(JSON.parse(packed), onUnshared);
  // A Map or a Date has no keys either, and is not the `{}` that stands for `undefined`.
  if (!isRecord(value) || Object.getPrototypeOf(value) !== Object.prototype) return undefined;
  const names = Object.keys(value).join();
  if (names === 'result' || names === '') return { result: value.result as T, packed };
  if (names !== 'encoded') return undefined;
  if (typeof share !== 'object') return onUnshared('It was encoded, and this call has no share.decode.');
  return { result: await share.decode(value.encoded), packed };
}
