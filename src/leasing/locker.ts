import { hasCode, LockError } from '../protocol/lock-error.ts';
import type {
  AdminRequest,
  Json,
  KeyReport,
  OnceFields,
  RateTerms,
  ReleaseOptions,
  Terms,
  WaitMode,
} from '../protocol/messages.ts';
import type { Signal } from './signal.ts';

/** From narrowest to widest. */
export const SCOPES = ['none', 'process', 'host', 'shard', 'global'] as const;

/** Whom a lease excludes. */
export type Scope = (typeof SCOPES)[number];

export function covers(scope: Scope, minScope: Scope = 'none'): boolean {
  return SCOPES.indexOf(scope) >= SCOPES.indexOf(minScope);
}

export function narrowest(scopes: Scope[]): Scope {
  return scopes.reduce((a, b) => (covers(a, b) ? b : a));
}

/** What a call does when no backend can be reached: go on without a lock, or reject with `unavailable`. */
export type Failsafe = 'grant' | 'deny';

export interface LockRequest {
  key: string;
  /** A request for `any` or `once` may also end when another holder has done the work. One for `rate` takes no lease. */
  mode: WaitMode;
  terms: Terms;
  /** What a request for `once` or `rate` adds to its terms. */
  fields?: OnceFields | RateTerms | undefined;
  minScope?: Scope;
  failsafe?: Failsafe;
  keepMs?: number;
  /** Whether the lease will be left to renew itself, and so can do with half of its TTL at the start. */
  autoRenew?: boolean;
}

/** Makes a backend look unreachable to a call that asks for a wider scope than it has. It returns the request. */
export function checkScope({ scope }: Pick<Locker, 'scope'>, request: LockRequest): LockRequest {
  if (covers(scope, request.minScope)) return request;
  throw new LockError('unavailable', `The backend's scope is narrower than minScope "${request.minScope}".`);
}

export interface WaitOptions {
  /** On the runtime's monotonic clock. A deadline that has passed still allows one try that does not wait. */
  deadlineMs: number;
  signal?: Signal;
  /**
   * Called whenever the request is known to be waiting. With `mayBeFree` it waits for a reply or for an outage to
   * end, and the key has not been found busy. `note` tells of an operator's cap.
   */
  onWaiting?: (mayBeFree?: boolean, note?: string) => void;
  /** Called after `onWaiting`, if the request's place in the queue is known. */
  onQueued?: (position: number) => void;
  /** Whether the call waits for an outage to end, where it would otherwise fail. */
  outlastOutage?: boolean;
  /** Whether a backend that is marked down is asked all the same. */
  evenIfDown?: boolean;
}

/** What another process needs in order to take a lease over. */
export interface Ticket {
  key: string;
  id: string;
  fence: number;
  terms: Terms;
}

/** A lease, as the code below the public API sees it. It renews itself until it is told to stop. */
export interface Grant {
  readonly scope: Scope;
  readonly fence: number | null;
  readonly ttlMs: number;
  /** Until when the holder may rely on it. */
  readonly validUntilMs: number;
  /** Until when some part of it is held. A grant made of several can be lost while a part lives on. */
  readonly partlyHeldUntilMs: number;
  /** Whether so much of its time has passed that it should be renewed before work starts. */
  readonly isAged: boolean;
  /** Aborts with a `lease_lost` error, whose `cause` is `'forced'` after a forced release. Reading it checks the deadline. */
  readonly lost: Signal;
  /** Whether it is a nested call's use of another holder's grant. */
  readonly isLoan?: boolean;
  /** Rejects with `lease_lost`, or with whatever kept the renewal from being confirmed. */
  renew(ttlMs?: number): Promise<void>;
  /** `afterLoss` means that the holder did not ask for this: a set that this grant is part of was lost. */
  stopRenewing(afterLoss?: boolean): void;
  /** Returns whether it was still held. It never rejects. */
  release(options?: ReleaseOptions): Promise<boolean>;
  /** Throws if `detach` would. A set cannot undo a detach, so this is asked before any part is touched. */
  checkDetach?(): void;
  /** Stops looking after the lease without releasing it. */
  detach(): Ticket[];
}

/** A request has ended well without a lease: another holder did its work, or its cost is spent. */
export interface Done {
  done: true;
  value: Json | undefined;
  omitted?: true | undefined;
  settle?(actual: number): Promise<void>;
}

/** What an operator asks of a key's records. */
export type RecordRequest = Exclude<AdminRequest, { op: 'force-release' }>;

export function isDone(outcome: object): outcome is Done {
  return 'done' in outcome;
}

/** Narrows the outcome of a request for `me`, which never ends in `done`. */
export function grantOf(outcome: Grant | Done): Grant {
  if (isDone(outcome)) throw new LockError('unavailable', 'Unexpected reply "done".');
  return outcome;
}

export type ReportListener = (report: KeyReport) => void;

/** A source of leases. Every backend is one, and every layer takes some and is one. It fails with `LockError`s. */
export interface Locker {
  /** The widest scope that its grants can have. */
  readonly scope: Scope;
  /** Throws `invalid` for a request that it could never serve, whether or not it can be reached. */
  checkTerms?: (request: LockRequest) => void;
  /** If it rejects, nothing is held. */
  acquire(request: LockRequest, wait: WaitOptions): Promise<Grant | Done>;
  resume(ticket: Ticket, wait: WaitOptions): Promise<Grant>;
  inspect(key: string): Promise<KeyReport>;
  /**
   * Tells `listener` the key's report soon, and again at least whenever its holders have changed. It outlasts
   * outages, and rejects with the signal's reason or with a failure that no retry could mend.
   */
  watch(key: string, listener: ReportListener, signal: Signal): Promise<never>;
  forceRelease(key: string, fence?: number, reason?: string): Promise<number>;
  /** Returns how many successes were forgotten. */
  administer(key: string, request: RecordRequest): Promise<number>;
  /** Returns what is wrong with the backend, or nothing if it can be written to. It never rejects. */
  probe(): Promise<LockError | undefined>;
  close(): Promise<void>;
}

/** Makes a layer: a locker that has its `own` members, and passes every other call to `inner`. */
export function layer(inner: Locker, own: Partial<Locker>): Locker {
  const passed: Locker = {
    get scope() {
      return inner.scope;
    },
    checkTerms: inner.checkTerms,
    acquire(request, wait) {
      return inner.acquire(request, wait);
    },
    resume(ticket, wait) {
      return inner.resume(ticket, wait);
    },
    inspect(key) {
      return inner.inspect(key);
    },
    watch(key, listener, signal) {
      return inner.watch(key, listener, signal);
    },
    forceRelease(key, fence, reason) {
      return inner.forceRelease(key, fence, reason);
    },
    administer(key, request) {
      return inner.administer(key, request);
    },
    probe() {
      return inner.probe();
    },
    close() {
      return inner.close();
    },
  };
  return Object.defineProperties(passed, Object.getOwnPropertyDescriptors(own));
}

/** The fallback failed while the backend was up. That is no outage, and must not lead to the failsafe. */
export class SecondLockError extends LockError {}

/** Whether a call failed because the backend cannot be reached. An abort never counts, whatever its reason. */
export function isOutage(error: unknown, { signal }: WaitOptions): error is LockError {
  return hasCode(error, 'unavailable') && !(error instanceof SecondLockError) && !signal?.aborted;
}
