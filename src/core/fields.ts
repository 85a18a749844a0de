/** The fields that requests are made of. The router, the socket and the SDK all check input with these. */
import * as v from 'valibot';
import {
  MAX_DURATION_MS,
  MAX_HOLDERS,
  MAX_KEY_BYTES,
  MAX_OWNER_BYTES,
  MAX_VALUE_BYTES,
  MAX_VALUE_DEPTH,
  MAX_WAITERS,
  MIN_TTL_MS,
} from './limits.ts';
import { LockError } from './lock-error.ts';
import type { Json, Share } from './messages.ts';
import { fitsBytes, quote } from './text.ts';

export type Field<T> = v.GenericSchema<unknown, T>;

function unquote(input: unknown): unknown {
  return typeof input === 'string' && /^\s*-?\d+(\.\d+)?(e[+-]?\d+)?\s*$/i.test(input)
    ? Number(input)
    : input;
}

function between(min: number, max: number, noun: string, read: (input: unknown) => unknown): Field<number> {
  const rule = `must be ${noun} ${max === Infinity ? `of at least ${min}` : `from ${min} to ${max}`}`;
  return v.pipe(v.unknown(), v.transform(read), v.number(rule), v.minValue(min, rule), v.maxValue(max, rule));
}

export function count(min: number, max: number): Field<number> {
  return v.pipe(between(min, max, 'a whole number', unquote), v.integer('must be a whole number'));
}

export function milliseconds(min: number, max = MAX_DURATION_MS): Field<number> {
  return between(min, max, 'a number of milliseconds', (input) => {
    const ms = unquote(input);
    return typeof ms === 'number' && ms > 0 ? Math.ceil(ms) : ms;
  });
}

export function text(minBytes: 0 | 1, maxBytes: number): Field<string> {
  const rule = `must be a string of ${minBytes} to ${maxBytes} bytes`;
  return v.pipe(
    v.string(rule),
    v.check((input) => input.length >= minBytes && fitsBytes(input, maxBytes), rule),
    v.check((input) => !/\p{Surrogate}/u.test(input), 'must be well-formed Unicode, with no lone surrogate'),
  );
}

function isShallow(input: unknown, depth: number): boolean {
  if (typeof input !== 'object' || input === null) return true;
  return depth > 0 && Object.values(input).every((child) => isShallow(child, depth - 1));
}

/** Depth comes first, because `JSON.stringify` overflows the stack on a deep enough value. */
export function isSendable(json: Json): boolean {
  return isShallow(json, MAX_VALUE_DEPTH) && fitsBytes(JSON.stringify(json), MAX_VALUE_BYTES);
}

export const key = text(1, MAX_KEY_BYTES);
export const flag: Field<boolean> = v.boolean('must be true or false');
export const fence = count(1, Number.MAX_SAFE_INTEGER);
export const ttlMs = milliseconds(MIN_TTL_MS);

const ID_RULE = 'must be 16 to 64 of the characters A-Z a-z 0-9 - _ . ~';
export const id: Field<string> = v.pipe(v.string(ID_RULE), v.regex(/^[\w.~-]{16,64}$/, ID_RULE));

export const shareFields = {
  limit: v.optional(count(1, MAX_HOLDERS)),
  weight: v.optional(count(1, MAX_HOLDERS)),
  shared: v.optional(flag),
};

export const leaseFields = {
  ttlMs: v.optional(ttlMs),
  graceMs: v.optional(milliseconds(0)),
  minHoldMs: v.optional(milliseconds(0)),
  maxQueue: v.optional(count(0, MAX_WAITERS)),
  owner: v.optional(text(0, MAX_OWNER_BYTES)),
};

export function isRecord(input: unknown): input is Record<string, unknown> {
  return typeof input === 'object' && input !== null && !Array.isArray(input);
}

/** An object in which `null` means absent and an unknown field is refused by name. */
export function record<T extends v.ObjectEntries>(
  entries: T,
): Field<v.InferOutput<v.ObjectSchema<T, undefined>>> {
  const present = (input: Record<string, unknown>) =>
    Object.fromEntries(Object.entries(input).filter(([, value]) => value !== null && value !== undefined));
  const unknownIn = (input: object) => Object.keys(input).find((name) => !Object.hasOwn(entries, name));
  const known = Object.keys(entries).join(', ');
  return v.pipe(
    v.custom<Record<string, unknown>>(isRecord, 'must be an object'),
    v.transform(present),
    v.check(
      (input) => unknownIn(input) === undefined,
      ({ input }) => `has the unknown field ${quote(unknownIn(input) as string)}. It may have: ${known}`,
    ),
    v.object(entries, 'is required') as never,
  ) as never;
}

/** Gives the checked input or throws `invalid`. The message never repeats a string, which may be a secret. */
export function parse<T>(schema: Field<T>, input: unknown, name: string): T {
  const result = v.safeParse(schema, input, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const path = issue.path?.map((item) => item.key).join('.');
  const got = typeof issue.input === 'number' ? `, not ${issue.input}` : '';
  throw new LockError('invalid', `${path ?? name} ${issue.message}${got}.`);
}

/** The rules that tie `limit`, `weight` and `shared` together. */
export function checkShare({ limit, weight = 1, shared }: Share): void {
  if (shared && limit !== undefined) {
    throw new LockError('invalid', 'limit cannot go with shared, which sets no limit. Leave one out.');
  }
  if (weight > (limit ?? 1)) {
    const most = shared ? '1 with shared' : `at most limit (${limit ?? 1})`;
    throw new LockError('invalid', `weight must be ${most}, not ${weight}.`);
  }
}
