import { type Failsafe, SCOPES, type Scope } from '../../src/leasing/locker.ts';
import {
  capFields,
  checkShare,
  flag,
  leaseFields,
  milliseconds,
  reason,
  shareFields,
} from '../../src/protocol/fields.ts';
import { MAX_KEEP_MS } from '../../src/protocol/limits.ts';
import type { Share, Terms } from '../../src/protocol/messages.ts';
import { callback, type Field, field, isRecord, oneOf, optional, record } from '../../src/protocol/schema.ts';

export interface HoldOptions {
  /** Renew the lease in the background until it is released. Default true. */
  autoRenew?: boolean;
  /** Give the lease up as lost after this long, even if the work goes on. */
  maxHoldMs?: number;
}

export interface ResumeOptions extends HoldOptions {
  /** How long to wait. Default 30,000; `Infinity` is allowed. */
  waitMs?: number;
  /** Aborts the wait. It has no effect once the lease is granted. */
  signal?: AbortSignal | undefined;
}

export interface AcquireOptions extends Terms, ResumeOptions {
  /** Told the call's place in the queue, counted from 1, when it starts to wait. Not over plain HTTP. */
  onQueued?: (position: number) => void;
  /**
   * Let this client keep the key for up to this long between its own calls, which then cost no round trip.
   * At most 1,000. Default 0, which is off. See docs/sdk.md for what it gives up.
   */
  keepMs?: number;
  failsafe?: Failsafe;
  /** Skip every backend, and the failsafe, whose leases would exclude fewer than this. Default `none`. */
  minScope?: Scope;
}

export interface WatchOptions {
  /** Ends the watch, which throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface AdminOptions {
  /** Why, for the service's log. At most 256 bytes. */
  reason?: string;
}

export interface LimitOptions extends AdminOptions {
  /** Lifts the cap after this long. At most 30 days. Default: it stays until it is lifted. */
  forMs?: number;
}

export type DefaultOptions = Omit<AcquireOptions, keyof Share>;

/** Marks the options of a `withLock` that an extra uses as a try: it needs no place in the queue, and a busy key is no failure. */
export const IS_TRY: unique symbol = Symbol.for('herdlock.isTry');

export const failsafeField = oneOf(['grant', 'deny']);

const resumeFields = {
  autoRenew: optional(flag),
  maxHoldMs: optional(milliseconds(1, Infinity)),
  waitMs: optional(milliseconds(0, Infinity)),
  signal: optional(
    field<AbortSignal>('an AbortSignal', (input) => isRecord(input) && 'throwIfAborted' in input),
  ),
};

const onQueued = optional(callback<(position: number) => void>());
const failsafe = optional(failsafeField);
const minScope = optional(oneOf(SCOPES));

/** For a call that waits, and takes no lease. */
export const waitFields = {
  waitMs: resumeFields.waitMs,
  signal: resumeFields.signal,
  onQueued,
  failsafe,
  minScope,
};
export const onceCallFields = { ...leaseFields, ...resumeFields, onQueued, minScope };

const defaultFields = { ...onceCallFields, keepMs: optional(milliseconds(0, MAX_KEEP_MS)), failsafe };

export const acquireFields = { ...shareFields, ...defaultFields };
export const acquireOptions: Field<AcquireOptions> = record(acquireFields);
export const defaultOptions: Field<DefaultOptions> = record(defaultFields);
export const resumeOptions: Field<ResumeOptions> = record(resumeFields);
export const adminOptions: Field<AdminOptions> = record({ reason });
export const limitOptions: Field<LimitOptions> = record(capFields);
export const watchOptions: Field<WatchOptions> = record({ signal: resumeFields.signal });

/** The options that travel to the key. */
export function termsOf({
  limit,
  weight,
  shared,
  ttlMs,
  graceMs,
  minHoldMs,
  maxQueue,
  owner,
  headStartMs,
}: Terms): Terms {
  checkShare({ limit, weight, shared });
  return { limit, weight, shared, ttlMs, graceMs, minHoldMs, maxQueue, owner, headStartMs };
}

/** Calls a user's listener. Whatever it throws or rejects with must not disturb a lock. */
export function tell<T>(listener: ((event: T) => unknown) | undefined, event: T): void {
  if (listener) void (async () => listener(event))().catch(() => {});
}
