/** What a span says of keys and of errors. Nothing else puts either of them into telemetry. */
import { LockError } from '../../../src/protocol/lock-error.ts';
import { isRecord } from '../../../src/protocol/schema.ts';

export interface InstrumentOptions {
  /**
   * Keeps raw keys out of spans. `false` leaves them out, and a function returns what to record instead, or
   * `undefined` for nothing. Either also leaves out the messages of errors, which often repeat a key.
   */
  key?: false | ((key: string) => string | undefined);
}

function recorded(key: unknown, { key: map }: InstrumentOptions): string | undefined {
  if (typeof key !== 'string' || map === false) return undefined;
  try {
    const mapped = map ? map(key) : key;
    return typeof mapped === 'string' ? mapped : undefined;
  } catch {
    // A fault in the user's function must neither disturb the lock nor reveal the key.
    return undefined;
  }
}

/** `keys` is a call's argument, which the client has not checked yet. */
export function keyAttributes(
  keys: unknown,
  options: InstrumentOptions,
): Record<string, string | string[] | undefined> {
  if (!Array.isArray(keys)) return { 'herdlock.key': recorded(keys, options) };
  const list = keys.flatMap((each) => recorded(each?.key ?? each, options) ?? []);
  return list.length > 0 ? { 'herdlock.keys': list } : {};
}

/** An error from another realm, as Node's own are under Jest, is no instance of this realm's `Error`. */
function isError(thrown: unknown): thrown is Error {
  return thrown instanceof Error || Object.prototype.toString.call(thrown) === '[object Error]';
}

export function errorType(thrown: unknown): string {
  if (thrown instanceof LockError) return thrown.code;
  if (!isError(thrown)) return '_OTHER';
  const className = thrown.constructor?.name;
  // These classes stand for many kinds of failure, and `name` tells them apart.
  return !className || className === 'Error' || className === 'DOMException' ? thrown.name : className;
}

/** A message may hold a key in any spelling, or a nested call's key, so no search could make it safe. */
export function statusMessage(thrown: unknown, { key }: InstrumentOptions): string | undefined {
  const message = isRecord(thrown) ? thrown.message : thrown;
  return key === undefined && typeof message === 'string' ? message : undefined;
}
