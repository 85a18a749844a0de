/** What is said to one key and what it answers, whatever carries it. The carrier adds the key. */

export type Json = null | boolean | number | string | Json[] | { [name: string]: Json };

/** How much of a key a request takes. */
export interface Share {
  /** How much weight may hold the key at once. Default 1, a mutex. */
  limit?: number;
  /** How much of `limit` this holder takes. Default 1. */
  weight?: number;
  /** Take weight 1 and set no limit: the read side of a read-write lock. */
  shared?: boolean;
}

export interface Terms extends Share {
  /** How long the lease lasts from its grant or last renewal. Default 10,000. */
  ttlMs?: number;
  /** End the lease this long after its holder's connection closes, if that is before its TTL. */
  graceMs?: number;
  /** Keep the share taken this long after the grant, even if it is released. */
  minHoldMs?: number;
  /** Refuse with `queue_full` if this many others are waiting. Default 10,000. */
  maxQueue?: number;
  /** A label that status shows. */
  owner?: string;
}

export interface ReleaseOptions {
  done?: boolean;
  value?: Json;
  unused?: boolean;
}

export interface AcquireRequest extends Terms {
  op: 'acquire-for-me' | 'acquire-for-any';
  id: string;
  waitMs?: number;
  /** Ask for a lease under which the client makes grants of its own, and which it may keep this long between them. */
  keepMs?: number;
}

/** What a client that asked for `keepMs` adds to a renewal or a release. */
export interface KeepFields {
  /** The last fence that it has used. */
  fence?: number;
  /** No caller needs the lease for long, so it should last only `keepMs`. */
  keep?: boolean;
}

export interface RenewRequest extends KeepFields {
  op: 'renew';
  id: string;
  ttlMs?: number;
  /** Make the lease last at least this long from now, in place of its TTL, which stays as it is. */
  forMs?: number;
  /** The client will make no more grants under this lease. */
  stop?: boolean;
}

export interface ReleaseRequest extends ReleaseOptions, KeepFields {
  op: 'release';
  id: string;
}

export type KeyRequest =
  AcquireRequest | RenewRequest | ReleaseRequest | { op: 'force-release'; fence?: number } | { op: 'status' };

export type LossReason = 'expired' | 'forced';

export interface Held {
  status: 'locked' | 'renewed';
  id: string;
  fence: number;
  ttlMs: number;
  validForMs: number;
  /** The client may make grants of its own, with fences up to this. */
  lastFence?: number;
  /** The lease was released with `keep`, and lasts only `keepMs`. */
  kept?: true;
  /** Someone else is waiting for the key. */
  wanted?: true;
}

export interface KeyReport {
  holders: {
    owner: string | null;
    fence: number;
    weight: number;
    /** `null` for a shared holder. */
    limit: number | null;
    heldMs: number;
    expiresInMs: number;
  }[];
  waiting: number;
  /** The first 100. */
  waiters: {
    owner: string | null;
    mode: 'me' | 'any';
    weight: number;
    /** Absent for the default of 1, as in a request, and `null` for a shared waiter. */
    limit?: number | null;
    waitedMs: number;
  }[];
}

export const HTTP_CODES = {
  invalid: 400,
  unauthorized: 401,
  forbidden: 403,
  not_found: 404,
  timeout: 409,
  not_held: 410,
  too_large: 413,
  queue_full: 429,
  internal: 500,
  unavailable: 503,
} as const;

export interface Failure {
  status: keyof typeof HTTP_CODES;
  message: string;
  reason?: LossReason;
}

/** The last word on a request. */
export type Reply =
  | Held
  | { status: 'done'; value?: Json }
  | { status: 'released'; count?: number }
  | ({ status: 'ok' } & KeyReport)
  | Failure;

export type Message =
  | Reply
  | { status: 'queued'; position: number }
  | { status: 'lost'; id: string; reason: LossReason }
  | { status: 'recall'; id: string; stop: boolean };

export type Ref = number | string;

export function isAcquire(request: KeyRequest): request is AcquireRequest {
  return request.op === 'acquire-for-me' || request.op === 'acquire-for-any';
}

export function mayWait(request: KeyRequest): boolean {
  return isAcquire(request) && request.waitMs !== 0;
}

/** Whether a lease on these terms can pass from caller to caller without the key's help. */
export function isKeepable({ limit = 1, shared, minHoldMs, graceMs, maxQueue }: Terms): boolean {
  return limit === 1 && !shared && !minHoldMs && graceMs === undefined && maxQueue === undefined;
}

export function isHeld(reply: { status: string }): reply is Held {
  return reply.status === 'locked' || reply.status === 'renewed';
}

export function isFailure(reply: { status: string }): reply is Failure {
  return Object.hasOwn(HTTP_CODES, reply.status);
}

/** The message as the wire carries it: those that describe the key also name it. */
export function withKey(message: Message, key: string): Message & { key?: string } {
  if (!['locked', 'renewed', 'done', 'ok'].includes(message.status)) return message;
  return Object.assign({ status: message.status, key }, message);
}
