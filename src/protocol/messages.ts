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
  /** Queue as if the call had come this much earlier. At most 60,000. */
  headStartMs?: number;
}

export interface ReleaseOptions {
  done?: boolean;
  value?: Json;
  /** The work of a `once` succeeded, but its result cannot be stored. */
  omitted?: boolean;
  unused?: boolean;
}

export interface OnceFields {
  /** Names the work's input, so that other work under the same key is refused with `mismatch`. At most 128 bytes. */
  fingerprint?: string;
  /** How long a success is remembered. Default one day, and at most 30. */
  retainMs?: number;
}

export interface RateTerms extends Pick<Terms, 'maxQueue' | 'owner' | 'headStartMs'> {
  /** The most that may be spent in any window of `perMs`. */
  rate: number;
  perMs: number;
  /** How much this call spends. Default 1. */
  cost?: number;
}

/** It has none of the terms of a lease, but code that reads any waiting request may ask for them. */
export interface ThrottleRequest extends RateTerms, Terms {
  op: 'throttle';
  id: string;
  waitMs?: number;
}

export interface Spent {
  status: 'spent';
  id: string;
  atMs: number;
  cost: number;
  perMs: number;
}

export interface SettleRequest extends Omit<Spent, 'status'> {
  op: 'settle';
  actual: number;
}

/** What an operator asks of a key. */
export type AdminRequest = { reason?: string } & (
  | { op: 'force-release'; fence?: number }
  | { op: 'forget' }
  | { op: 'set-limit'; limit: number | null; forMs?: number }
);

export interface AcquireRequest extends Terms, OnceFields {
  op: 'acquire-for-me' | 'acquire-for-any' | 'acquire-once';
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
  WaitRequest | RenewRequest | ReleaseRequest | SettleRequest | AdminRequest | { op: 'status' };

/** A request that joins a queue if it cannot be served at once. */
export type WaitRequest = AcquireRequest | ThrottleRequest;

/** What a caller may wait for, and the op that asks for it. */
export const WAIT_OPS = {
  me: 'acquire-for-me',
  any: 'acquire-for-any',
  once: 'acquire-once',
  rate: 'throttle',
} as const;

export type WaitMode = keyof typeof WAIT_OPS;

const WAIT_MODES = /* @__PURE__ */ Object.keys(WAIT_OPS) as WaitMode[];

export type LossReason = 'expired' | 'forced';

export interface Held {
  status: 'locked' | 'renewed';
  id: string;
  fence: number;
  ttlMs: number;
  validForMs: number;
  /** Which attempt at a `once` this is, from 1. */
  attempt?: number;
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
    mode: WaitMode;
    /** For a throttle's waiter, this is its cost, and `limit` is its rate. */
    weight: number;
    /** Absent for the default of 1, as in a request, and `null` for a shared waiter. */
    limit?: number | null;
    waitedMs: number;
  }[];
  /** Present while the key remembers a `once`. Without `succeededAgoMs`, no attempt has succeeded yet. */
  once?: { attempts: number; succeededAgoMs?: number; expiresInMs: number };
  cap?: { limit: number; expiresInMs: number | null; reason: string | null };
  /** What a throttle has spent in the last `perMs`. */
  rate?: { spent: number; perMs: number };
}

export const HTTP_CODES = {
  invalid: 400,
  unauthorized: 401,
  forbidden: 403,
  not_found: 404,
  timeout: 409,
  not_held: 410,
  too_large: 413,
  mismatch: 422,
  queue_full: 429,
  internal: 500,
  unavailable: 503,
} as const;

export interface Failure {
  status: keyof typeof HTTP_CODES;
  message: string;
  reason?: LossReason;
  retryAfterMs?: number;
  /** On a `timeout`, a sentence about the key's cap. */
  note?: string;
}

/** The last word on a request. */
export type Reply =
  | Held
  | Spent
  | { status: 'done'; value?: Json; omitted?: true }
  | { status: 'settled' }
  | { status: 'forgotten'; count: number }
  | { status: 'released'; count?: number }
  | ({ status: 'ok' } & KeyReport)
  | Failure;

export type Message =
  | Reply
  | { status: 'queued'; position: number; note?: string }
  | { status: 'lost'; id: string; reason: LossReason }
  | { status: 'recall'; id: string; stop: boolean };

export type Ref = number | string;

export function modeOf({ op }: WaitRequest): WaitMode {
  return WAIT_MODES.find((mode) => WAIT_OPS[mode] === op) as WaitMode;
}

/** Whether it asks for a share of the key or of its rate, and so may have to wait. */
export function isAcquire(request: KeyRequest): request is WaitRequest {
  return request.op.startsWith('acquire-') || request.op === 'throttle';
}

/** Whether it is beyond the rules of format 1, so that a release which knows only those would misread it. */
export function needsFormat2(request: KeyRequest): boolean {
  const isNewOp = ['acquire-once', 'forget', 'throttle', 'settle', 'set-limit'].includes(request.op);
  return isNewOp || (isAcquire(request) && !!request.headStartMs);
}

export function mayWait(request: KeyRequest): boolean {
  return isAcquire(request) && request.waitMs !== 0;
}

/** Whether a lease on these terms can pass from caller to caller without the key's help. */
export function isKeepable({ limit = 1, shared, minHoldMs, graceMs, maxQueue, headStartMs }: Terms): boolean {
  return (
    limit === 1 && !shared && !minHoldMs && !headStartMs && graceMs === undefined && maxQueue === undefined
  );
}

export function isHeld(reply: { status: string }): reply is Held {
  return reply.status === 'locked' || reply.status === 'renewed';
}

export function isFailure(reply: { status: string }): reply is Failure {
  return Object.hasOwn(HTTP_CODES, reply.status);
}

/** The message as the wire carries it: those that describe the key also name it. */
export function withKey(message: Message, key: string): Message & { key?: string } {
  if (!['locked', 'renewed', 'done', 'ok', 'spent'].includes(message.status)) return message;
  return Object.assign({ status: message.status, key }, message);
}
