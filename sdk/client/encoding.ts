/**
 * Turns a user's value into JSON from which an equal value can be made, or says why it cannot. Plain JSON stands
 * for itself, so that callers without the SDK can read it. Anything else is `{ "$herdlock": … }`, in devalue's format.
 */
import { defaultStringifyOperations, stringify, unflatten } from 'devalue';
import type { Json } from '../../src/protocol/messages.ts';
import { isRecord } from '../../src/protocol/schema.ts';

const ENVELOPE = '$herdlock';
const COPYABLE =
  /^(Object|\w*Array|Map|Set|Date|RegExp|URL(SearchParams)?|(Array)?Buffer|DataView|Temporal\.\w+)$/;

/** Returns JSON text. It throws if a copy would differ from the value. */
export function encode(value: unknown): string {
  // The protocol takes a value of `null` for no value.
  if (value !== null && !isEnvelope(value) && isJson(value, new Set())) return JSON.stringify(value);
  const reducers = {
    // This reduces nothing. It is the way to see each part before devalue does.
    check: (part: unknown) => void (isObject(part) && checkObject(part)),
    Buffer: (part: unknown) => isBuffer(part) && new Uint8Array(part),
  };
  return `{"${ENVELOPE}":${stringify(value, reducers, { operations: { viewInfo } })}}`;
}

/** `json` may come from anyone. It throws if that is an envelope that it cannot open. */
export function decode(json: Json): unknown {
  if (!isEnvelope(json)) return json;
  return unflatten(json[ENVELOPE] as unknown[], {
    Buffer(bytes: unknown) {
      // `Buffer.from` would take an object's word for its length, and allocate that much.
      if (!(bytes instanceof Uint8Array)) throw new Error('A Buffer has no bytes.');
      return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    },
  });
}

function isEnvelope(value: unknown): value is Record<string, unknown> {
  return isRecord(value) && Object.hasOwn(value, ENVELOPE) && Object.keys(value).length === 1;
}

function isObject(value: unknown): value is object {
  return typeof value === 'object' && value !== null;
}

function isBuffer(value: unknown): value is Buffer {
  return typeof Buffer === 'function' && isObject(value) && Object.getPrototypeOf(value) === Buffer.prototype;
}

/** An object that occurs twice is not JSON, which would make two objects of it. */
function isJson(value: unknown, seen: Set<object>): boolean {
  if (typeof value === 'number') return Number.isFinite(value) && !Object.is(value, -0);
  if (!isObject(value)) return value === null || typeof value === 'string' || typeof value === 'boolean';
  if (seen.has(value)) return false;
  seen.add(value);
  const kind = checkObject(value);
  if (kind !== 'Object' && kind !== 'Array') return false;
  const parts = Object.values(value);
  const isWhole = Array.isArray(value) ? parts.length === value.length : !!Object.getPrototypeOf(value);
  return isWhole && parts.every((part) => isJson(part, seen));
}

/** Returns the name of the object's built-in kind. It throws for what both JSON and devalue would drop in silence. */
function checkObject(object: object): string {
  const kind = isBuffer(object) ? 'Buffer' : Object.prototype.toString.call(object).slice(8, -1);
  const prototype = Object.getPrototypeOf(object);
  if (!COPYABLE.test(kind) || (prototype ? !isBuiltIn(prototype, kind) : kind !== 'Object'))
    throw new Error(`It has an instance of ${prototype?.constructor?.name || 'a class'}.`);

  // Listing the keys of megabytes of bytes would take seconds.
  if (ArrayBuffer.isView(object) && object.byteLength > 2 ** 16) return kind;
  const isList = kind === 'Array' || ArrayBuffer.isView(object);
  for (const key of Reflect.ownKeys(object)) {
    const { enumerable, get, set } = Object.getOwnPropertyDescriptor(object, key) as PropertyDescriptor;
    const isCarried = typeof key === 'string' && (isList ? isIndex(key, object) : kind === 'Object');
    // These are an array's length, a fresh RegExp's position, and what fake timers put on a Date.
    const isImplied = isList
      ? key === 'length'
      : kind !== 'Object' && (key === 'constructor' || (key === 'lastIndex' && !(object as RegExp)[key]));
    if (enumerable ? !isCarried || get || set : !isImplied)
      throw new Error(`Its property ${String(key)} is a getter, a symbol, hidden, or added to a built-in.`);
  }
  return kind;
}

function isIndex(key: string, list: object): boolean {
  return String(Number(key) >>> 0) === key && Number(key) < (list as unknown[]).length;
}

/** Test runners such as Jest mix objects of two realms, each of which has its own `Object`, `Date` and so on. */
function isBuiltIn(prototype: { constructor?: unknown }, kind: string): boolean {
  if (prototype === Reflect.get(globalThis, kind)?.prototype) return true;
  const made = prototype.constructor;
  return (
    typeof made === 'function' &&
    made.prototype === prototype &&
    kind.split('.').pop() === made.name &&
    /^function \w+\(\) {\s*\[native code]/.test(Function.prototype.toString.call(made))
  );
}

/** devalue would send all of a view's buffer, which may hold other people's data. */
function viewInfo(view: ArrayBufferView): ReturnType<typeof defaultStringifyOperations.viewInfo> {
  const info = defaultStringifyOperations.viewInfo(view);
  const { byteOffset, byteLength } = view;
  if (byteLength === view.buffer.byteLength) return info;
  const buffer = view.buffer.slice(byteOffset, byteOffset + byteLength);
  return { ...info, buffer, byteOffset: 0, bufferByteLength: byteLength };
}
