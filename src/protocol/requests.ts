/** The bodies and frames that the service accepts. OpenAPI is generated from these too. */
import {
  checkShare,
  count,
  fence,
  flag,
  id,
  isSendable,
  key,
  leaseFields,
  milliseconds,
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
import type { AcquireRequest, Json, ReleaseOptions, ReleaseRequest, Terms } from './messages.ts';
import { field, list, type Output, oneOf, optional, record } from './schema.ts';

export const prefix = text(0, MAX_KEY_BYTES);

const value = field<Json>(`JSON of at most ${MAX_VALUE_BYTES} bytes and ${MAX_VALUE_DEPTH} levels`, (input) =>
  isSendable(input as Json),
);

function acquireFields(maxWaitMs: number) {
  return { ...shareFields, ...leaseFields, waitMs: optional(milliseconds(0, maxWaitMs)) };
}

/** With these, `renew` and `release` take a whole `locked` or `renewed` reply as their body. */
const replyFields = {
  ttlMs: optional(ttlMs),
  status: optional(oneOf(['locked', 'renewed'])),
  fence: optional(fence),
  validForMs: optional(count(0, MAX_DURATION_MS)),
};

const renewFields = { ...replyFields, forMs: optional(milliseconds(1)) };

const endingFields = { done: optional(flag), value: optional(value), unused: optional(flag) };

const leases = list(record({ key, id, fence: optional(fence) }), MAX_KEYS, 'leases');
const targetFields = { key: optional(key), id: optional(id), leases: optional(leases) };

export const bodies = {
  acquire: record({ key, id: optional(id), ...acquireFields(MAX_HTTP_WAIT_MS) }),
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
  forceRelease: record({ key, fence: optional(fence) }),
  keyQuery: record({ key }),
  prefixQuery: record({ prefix: optional(prefix) }),
};

/** A frame's fields, less `op`, `ref` and `key`. */
export const frames = {
  acquire: record({
    id: optional(id),
    ...acquireFields(MAX_DURATION_MS),
    keepMs: optional(milliseconds(MIN_KEEP_MS, MAX_KEEP_MS)),
  }),
  renew: record({ id, ...renewFields, keep: optional(flag), stop: optional(flag) }),
  release: record({ id, ...endingFields, ...replyFields, keep: optional(flag) }),
};

export function toAcquire(
  op: AcquireRequest['op'],
  fields: Terms & { id?: string; waitMs?: number },
  newId: () => string,
): AcquireRequest {
  checkShare(fields);
  return { ...fields, op, id: fields.id ?? newId() };
}

export function toRelease(id: string, { done, value, unused }: ReleaseOptions): ReleaseRequest {
  if (value !== undefined && !done)
    throw new LockError('invalid', 'value goes only with "done": true. Add that.');
  if (done && unused) throw new LockError('invalid', 'done cannot go with unused. Leave one out.');
  return { op: 'release', id, done, value, unused };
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
