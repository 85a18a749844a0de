/** The fields that requests are made of. The router, the socket and the SDK all check input with these. */
import {
  MAX_DURATION_MS,
  MAX_FINGERPRINT_BYTES,
  MAX_HEAD_START_MS,
  MAX_HOLDERS,
  MAX_KEY_BYTES,
  MAX_OWNER_BYTES,
  MAX_RATE,
  MAX_REASON_BYTES,
  MAX_RETAIN_MS,
  MAX_VALUE_BYTES,
  MAX_VALUE_DEPTH,
  MAX_WAITERS,
  MIN_TTL_MS,
} from './limits.ts';
import { LockError } from './lock-error.ts';
import type { Json, RateTerms, Share } from './messages.ts';
import { type Field, field, optional } from './schema.ts';
import { fitsBytes } from './text.ts';

function unquote(input: unknown): unknown {
  return typeof input === 'string' && /^\s*-?\d+(\.\d+)?(e[+-]?\d+)?\s*$/i.test(input)
    ? Number(input)
    : input;
}

function between(min: number, max: number): string {
  return max === Infinity ? `of at least ${min}` : `from ${min} to ${max}`;
}

export function count(min: number, max: number): Field<number> {
  return field(
    `a whole number ${between(min, max)}`,
    (input) => Number.isInteger(input) && isWithin(input, min, max),
    ['integer', min, max],
    unquote,
  );
}

export function milliseconds(min: number, max = MAX_DURATION_MS): Field<number> {
  return field(
    `a number of milliseconds ${between(min, max)}`,
    (input) => isWithin(input, min, max),
    ['number', min, max],
    (given) => {
      const input = unquote(given);
      return isWithin(input, 0, Infinity) ? Math.ceil(input as number) : input;
    },
  );
}

export function text(minLength: 0 | 1, maxBytes: number): Field<string> {
  return field(
    `a string of ${minLength} to ${maxBytes} bytes of well-formed UTF-8`,
    (input) =>
      typeof input === 'string' &&
      input.length >= minLength &&
      fitsBytes(input, maxBytes) &&
      !/\p{Surrogate}/u.test(input),
    ['string', minLength, maxBytes],
  );
}

function isWithin(input: unknown, min: number, max: number): boolean {
  return typeof input === 'number' && input >= min && input <= max;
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
export const flag = field<boolean>('true or false', (input) => typeof input === 'boolean', ['boolean']);
export const fence = count(1, Number.MAX_SAFE_INTEGER);
export const ttlMs = milliseconds(MIN_TTL_MS);

export const ID = /^[\w.~-]{16,64}$/;
export const id = /* @__PURE__ */ field<string>(
  '16 to 64 of the characters A-Z a-z 0-9 - _ . ~',
  (input) => typeof input === 'string' && ID.test(input),
  ['match', ID],
);

export const shareFields = {
  limit: optional(count(1, MAX_HOLDERS)),
  weight: optional(count(1, MAX_HOLDERS)),
  shared: optional(flag),
};

const queueFields = {
  maxQueue: optional(count(0, MAX_WAITERS)),
  owner: optional(text(0, MAX_OWNER_BYTES)),
  headStartMs: optional(milliseconds(0, MAX_HEAD_START_MS)),
};

export const leaseFields = {
  ttlMs: optional(ttlMs),
  graceMs: optional(milliseconds(0)),
  minHoldMs: optional(milliseconds(0)),
  ...queueFields,
};

export const onceFields = {
  fingerprint: optional(text(0, MAX_FINGERPRINT_BYTES)),
  retainMs: optional(milliseconds(1, MAX_RETAIN_MS)),
};

/** A cost, or a cap on a limit or a rate. */
export const amount = count(0, MAX_RATE);
export const rateFields = {
  rate: count(1, MAX_RATE),
  perMs: milliseconds(1),
  cost: optional(amount),
  ...queueFields,
};

export const reason = optional(text(0, MAX_REASON_BYTES));
export const capFields = { forMs: optional(milliseconds(1, MAX_RETAIN_MS)), reason };

export function checkCost({ rate, cost = 1 }: RateTerms): void {
  if (cost > rate) throw new LockError('invalid', `cost must be at most rate (${rate}), not ${cost}.`);
}

/** The rules that tie `limit`, `weight` and `shared` together. */
export function checkShare({ limit, weight = 1, shared }: Share): void {
  if (shared && limit !== undefined) {
    throw new LockError('invalid', 'limit cannot go with shared. Leave one out.');
  }
  if (weight > (limit ?? 1)) {
    const most = shared ? '1 with shared' : `at most limit (${limit ?? 1})`;
    throw new LockError('invalid', `weight must be ${most}, not ${weight}.`);
  }
}
