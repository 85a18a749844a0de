/**
 * How a single flight's result reaches its other callers: as the JSON `{ result }`, or `{ encoded }` if the user
 * encoded it. The names differ so that a client that cannot decode never takes an encoded result for a plain one.
 */

import { isRecord } from '../../src/protocol/schema.ts';

export interface Codec<T, Encoded> {
  /** Returns what stands for the result. It travels through `JSON.stringify` and `JSON.parse`. */
  encode(result: T): Encoded | PromiseLike<Encoded>;
  decode(encoded: Encoded): T | PromiseLike<T>;
}

export type Sharing<T, Encoded = unknown> = boolean | Codec<T, Encoded> | undefined;

/** A result in an object, so that `undefined` can be a result too. */
export interface Found<T> {
  result: T;
  /** The JSON from which a copy can be made, if one can. */
  packed?: string;
}

function isSame(original: unknown, copy: unknown): boolean {
  if (typeof original !== 'object' || original === null) return Object.is(original, copy);
  if (typeof copy !== 'object' || copy === null) return false;
  // A Date, a Map or an instance of a class would arrive as something else.
  const prototype = Object.getPrototypeOf(original) ?? {};
  const isPlain = Array.isArray(prototype) || Object.getPrototypeOf(prototype) === null;
  const names = Reflect.ownKeys(original);
  return (
    isPlain &&
    names.length === Reflect.ownKeys(copy).length &&
    names.every((name) => isSame(original[name as keyof object], copy[name as keyof object]))
  );
}

/** Without a codec it packs only what JSON keeps unchanged, so that nobody gets an altered result. */
export async function pack<T>({ result }: Found<T>, share: Sharing<T>): Promise<Found<T>> {
  if (typeof share === 'object')
    return { result, packed: JSON.stringify({ encoded: (await share.encode(result)) ?? null }) };
  try {
    const packed = JSON.stringify({ result });
    if (isSame(result, JSON.parse(packed).result)) return { result, packed };
  } catch {
    // It has a cycle or a BigInt.
  }
  return { result };
}

/** Makes a new copy on each call. It returns nothing for a value that is no result, or that it cannot decode. */
export async function unpack<T>(
  packed: string | undefined,
  share: Sharing<T>,
): Promise<Found<T> | undefined> {
  const value: unknown = packed && JSON.parse(packed);
  if (!isRecord(value)) return undefined;
  const names = Object.keys(value).join();
  if (names === 'result' || names === '') return { result: value.result as T, packed };
  if (names !== 'encoded' || typeof share !== 'object') return undefined;
  return { result: await share.decode(value.encoded), packed };
}
