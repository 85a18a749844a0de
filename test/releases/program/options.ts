/*
 * The files of this folder are a user's program, written against the docs of an earlier release. If it stops compiling or
 * running, the change to Herdlock is at fault: do not edit the program to suit it.
 */
import type {
  AcquireOptions,
  Health,
  Json,
  LockErrorCode,
  LockEvent,
  ResumeOptions,
  Scope,
  SingleflightOptions,
} from 'herdlock';

// A member that is added to one of these unions, or removed from it, fails to compile here.
export const httpStatus: Partial<Record<LockErrorCode, number>> = {
  timeout: 409,
  queue_full: 429,
  unavailable: 503,
  lease_lost: 410,
  invalid: 400,
  unauthorized: 401,
  forbidden: 403,
  closed: 500,
};
export const reach: Record<Scope, number> = { none: 0, process: 1, host: 2, shard: 3, global: 4 };
// Event types may be added, but not removed.
export const eventCounts: Partial<Record<LockEvent['type'], number>> = {
  down: 0,
  up: 0,
  fallback: 0,
  failsafe: 0,
  lost: 0,
};

export const isUp: Record<Health['state'], boolean> = { up: true, down: false };
export const value: Json = { list: [1, 'two', true, null], nested: {} };

export const resumeOptions: ResumeOptions = {
  autoRenew: true,
  maxHoldMs: 600_000,
  waitMs: Number.POSITIVE_INFINITY,
  signal: new AbortController().signal,
};

export const acquireOptions: AcquireOptions = {
  ...resumeOptions,
  limit: 3,
  weight: 2,
  ttlMs: 60_000,
  graceMs: 60_000,
  minHoldMs: 0,
  maxQueue: 10,
  owner: 'program',
  onQueued: (position) => position.toFixed(),
  failsafe: 'deny',
  minScope: 'process',
};

export const readerOptions: AcquireOptions = { shared: true, signal: undefined, failsafe: 'grant' };

export const flightOptions: SingleflightOptions<string> = {
  ...acquireOptions,
  cached: () => undefined,
  stale: async () => null,
  share: false,
};
