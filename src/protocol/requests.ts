/** The bodies and frames that the service accepts. OpenAPI is generated from these too. */
import {
  amount,
  capFields,
  checkCost,
  checkShare,
  count,
  fence,
  flag,
  id,
  isSendable,
  key,
  leaseFields,
  milliseconds,
  onceFields,
  rateFields,
  reason,
  shareFields,
  text,
  ttlMs,
} from './fields.ts';
import { keyList } from './key-list.ts';
import {
  MAX_DURATION_MS,
  MAX_HTTP_WAIT_MS,
  MAX_KEEP_MS,
  MAX_KEY_BYTES,
  MAX_KEYS,
  MAX_ROUTER_KEYS,
  MAX_VALUE_BYTES,
  MAX_VALUE_DEPTH,
  MIN_KEEP_MS,
  MIN_ROUTER_TTL_MS,
} from './limits.ts';
import { LockError } from './lock-error.ts';
import type {
  AcquireRequest,
  Json,
  OnceFields,
  RateTerms,
  ReleaseOptions,
  ReleaseRequest,
  SettleRequest,
  Terms,
  ThrottleRequest,
} from './messages.ts';
import { field, list, type Output, oneOf, optional, record } from './schema.ts';

export const prefix = text(0, MAX_KEY_BYTES);

const value = field<Json>(`JSON of at most ${MAX_VALUE_BYTES} bytes and ${MAX_VALUE_DEPTH} levels`, (input) =>
  isSendable(input as Json),
);

function waitField(maxWaitMs: number) {
  return { waitMs: optional(milliseconds(0, maxWaitMs)) };
}

function acquireFields(maxWaitMs: number) {
  return { ...shareFields, ...leaseFields, ...waitField(maxWaitMs) };
}

/** With these, `settle` takes a whole `spent` reply, and `actual`, as its body. */
const settleFields = {
  id,
  atMs: field<number>('the time in the reply to throttle', Number.isFinite, [
    'number',
    0,
    Number.MAX_SAFE_INTEGER,
  ]),
  cost: amount,
  perMs: rateFields.perMs,
  actual: amount,
  status: optional(oneOf(['spent'])),
};

/** With these, `renew` and `release` take a whole `locked` or `renewed` reply as their body. */
const replyFields = {
  ttlMs: optional(ttlMs),
  status: optional(oneOf(['locked', 'renewed'])),
  fence: optional(fence),
  validForMs: optional(count(0, MAX_DURATION_MS)),
  attempt: optional(count(1, Number.MAX_SAFE_INTEGER)),
};

const renewFields = { ...replyFields, forMs: optional(milliseconds(1)) };

const endingFields = {
  done: optional(flag),
  value: optional(value),
  omitted: optional(flag),
  unused: optional(flag),
};

const leases = list(record({ key, id, fence: optional(fence) }), MAX_KEYS, 'leases');
const targetFields = { key: optional(key), id: optional(id), leases: optional(leases) };

export const bodies = {
  acquire: record({ key, id: optional(id), ...acquireFields(MAX_HTTP_WAIT_MS) }),
  acquireOnce: record({
    key,
    id: optional(id),
    ...leaseFields,
    ...onceFields,
    ...waitField(MAX_HTTP_WAIT_MS),
  }),
  throttle: record({ key, id: optional(id), ...rateFields, ...waitField(MAX_HTTP_WAIT_MS) }),
  settle: record({ key, ...settleFields }),
  acquireAll: record({
    keys: keyList(MAX_ROUTER_KEYS),
    ...acquireFields(MAX_HTTP_WAIT_MS),
    ttlMs: optional(milliseconds(MIN_ROUTER_TTL_MS)),
  }),
  renew: record({
    ...targetFields,
    ...renewFields,
    each: optional(flag),
    waitMs: optional(milliseconds(1, MAX_HTTP_WAIT_MS)),
  }),
  release: record({ ...targetFields, ...endingFields, ...replyFields }),
  forceRelease: record({ key, fence: optional(fence), reason }),
  forget: record({ key, reason }),
  /** A `limit` that is `null` or absent lifts the cap. */
  setLimit: record({ key, limit: optional(amount), ...capFields }),
  keyQuery: record({ key }),
};

/** A frame's fields, less `op`, `ref` and `key`. */
export const frames = {
  acquire: record({
    id: optional(id),
    ...acquireFields(MAX_DURATION_MS),
    keepMs: optional(milliseconds(MIN_KEEP_MS, MAX_KEEP_MS)),
  }),
  acquireOnce: record({ id: optional(id), ...leaseFields, ...onceFields, ...waitField(MAX_DURATION_MS) }),
  throttle: record({ id: optional(id), ...rateFields, ...waitField(MAX_DURATION_MS) }),
  settle: record(settleFields),
  renew: record({ id, ...renewFields, keep: optional(flag), stop: optional(flag) }),
  release: record({ id, ...endingFields, ...replyFields, keep: optional(flag) }),
};

export function toAcquire(
  op: AcquireRequest['op'],
  fields: Terms & OnceFields & { id?: string; waitMs?: number },
  newId: () => string,
): AcquireRequest {
  checkShare(fields);
  return { ...fields, op, id: fields.id ?? newId() };
}

export function toThrottle(
  fields: RateTerms & { id?: string; waitMs?: number },
  newId: () => string,
): ThrottleRequest {
  checkCost(fields);
  return { ...fields, op: 'throttle', id: fields.id ?? newId() };
}

export function toSettle({ id, atMs, cost, perMs, actual }: Omit<SettleRequest, 'op'>): SettleRequest {
  return { op: 'settle', id, atMs, cost, perMs, actual };
}

export function toRelease(id: string, { done, value, omitted, unused }: ReleaseOptions): ReleaseRequest {
  if (omitted && (!done || value !== undefined))
    throw new LockError('invalid', 'omitted goes only with "done": true, in place of value.');
  if (value !== undefined && !done)
    throw new LockError('invalid', 'value goes only with "done": true. Add that.');
  if (done && unused) throw new LockError('invalid', 'done cannot go with unused. Leave one out.');
  return { op: 'release', id, done, value, unused, ...(omitted && { omitted }) };
}

/** The leases that a `renew` or `release` body names. */
export function targetsOf(body: Output<typeof bodies.renew>): { key: string; id: string }[] {
  if (body.leases) {
    if (body.key === undefined && body.id === undefined) return body.leases;
    throw new LockError('invalid', 'leases cannot go with key or id. Send one or the other.');
  }
  if (body.key !== undefined && body.id !== undefined) return [{ key: body.key, id: body.id }];
  throw new LockError(
    'invalid',
    `${body.key === undefined ? 'key' : 'id'} is required, unless leases is given.`,
  );
}

export function parseJson(text: string, name: string): unknown {
  try {
    return JSON.parse(text.replace(/^\uFEFF/, ''));
  } catch {
    // The parser's own message quotes the input, which may hold an id.
    throw new LockError(
      'invalid',
      `${name} is not JSON. Send one object, with names and strings in double quotes.`,
    );
  }
}
