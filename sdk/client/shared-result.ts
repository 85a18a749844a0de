/** How a single flight's result travels to the waiters: as the value `{ result }`. */

import type { Json } from '../../src/protocol/messages.ts';
import { isRecord } from '../../src/protocol/schema.ts';
import { toSendable } from './lease-handle.ts';

/** A result in an object, so that `undefined` can be a result too. */
export interface Found<T> {
  result: T;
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

/** Returns nothing unless the result fits and JSON keeps it unchanged, so a waiter never gets an altered result. */
export function packResult(result: unknown): Json | undefined {
  const value = toSendable({ result });
  return isRecord(value) && isSame(result, value.result) ? value : undefined;
}

export function unpackResult<T>(value: Json | undefined): Found<T> | undefined {
  const isOurs = isRecord(value) && Object.keys(value).every((name) => name === 'result');
  return isOurs ? { result: value.result as T } : undefined;
}
