import type { Failsafe } from '../../src/leasing/locker.ts';
import type { KeyShare } from '../../src/protocol/key-list.ts';
import type { Json, KeyReport } from '../../src/protocol/messages.ts';
import type { Backend } from '../backends/backend.ts';
import type { LockEvent } from '../layers/events.ts';
import type { Health } from '../layers/health.ts';
import type { SingleflightOptions } from './flight.ts';
import type { Lease, MultiLease } from './lease.ts';
import type { Attempt, OnceOptions } from './once.ts';
import type {
  AcquireOptions,
  AdminOptions,
  DefaultOptions,
  LimitOptions,
  ResumeOptions,
  WatchOptions,
} from './options.ts';
import type { Spend, ThrottleOptions } from './throttle.ts';

export interface LocksOptions {
  /** Default: the service at `HERDLOCK_URL`; without that, in Node outside production, a SQLite file. */
  backend?: Backend;
  /** Takes over while the backend is unreachable. Clients that share one exclude each other throughout. */
  fallback?: Backend;
  /** Default `deny`. */
  failsafe?: Failsafe;
  /** Goes before every key on the wire, and never shows in this API. Default: `HERDLOCK_PREFIX`. */
  prefix?: string;
  /** Options for every call. */
  defaults?: DefaultOptions;
  /** Lets a call inside `work` use a key that its own chain of calls holds. It needs `AsyncLocalStorage`. */
  reentrant?: boolean;
  onEvent?: (event: LockEvent) => void;
}

export interface CloseOptions {
  /** How long running work and held leases may go on before they are aborted. Default 0; `Infinity` is allowed. */
  drainMs?: number;
}

export type ForAnyResult<Value = Json> =
  { status: 'locked'; lease: Lease } | { status: 'done'; value: Value | undefined };

export interface KeyStatus extends KeyReport {
  key: string;
}

export type Keys = readonly (string | KeyShare)[];

/** A client. Its failures are `LockError`s; an aborted call rejects with its signal's reason. */
export interface Locks extends AsyncDisposable {
  /** The backend's health. It is replaced, never changed. */
  readonly health: Health;

  /** Waits in the key's queue for a lease. */
  acquire(key: string, options?: AcquireOptions): Promise<Lease>;
  /** Returns `null` if the key is busy, and for no other reason. It does not wait unless this call gives a `waitMs`. */
  tryAcquire(key: string, options?: AcquireOptions): Promise<Lease | null>;
  /** Waits for a lease, or for a holder to call `complete`, whichever comes first. `Value` is what holders pass. */
  acquireForAny<Value = Json>(key: string, options?: AcquireOptions): Promise<ForAnyResult<Value>>;
  /** Takes every key or none. Such calls cannot deadlock each other. */
  acquireAll(keys: Keys, options?: AcquireOptions): Promise<MultiLease>;

  /** Runs `work` under the lock and always releases. Rejects with `lease_lost` if the lease was lost meanwhile. */
  withLock<T>(key: string, work: (lease: Lease) => T | PromiseLike<T>, options?: AcquireOptions): Promise<T>;
  withLock<T>(
    keys: Keys,
    work: (lease: MultiLease) => T | PromiseLike<T>,
    options?: AcquireOptions,
  ): Promise<T>;
  withLock<T>(
    keys: string | Keys,
    work: (lease: Lease | MultiLease) => T | PromiseLike<T>,
    options?: AcquireOptions,
  ): Promise<T>;
  /** Returns the result of one run of `work`, whoever ran it. It saves work, and does not promise to run it only once. */
  singleflight<T, Encoded = Json>(
    key: string,
    work: (lease: Lease) => T | PromiseLike<T>,
    options?: SingleflightOptions<T, Encoded>,
  ): Promise<T>;

  /** Runs `work` until it has succeeded one time. Every other caller, until `retainMs` is over, gets that result. */
  once<T, Encoded = Json>(
    key: string,
    work: (attempt: Attempt) => T | PromiseLike<T>,
    options?: OnceOptions<T, Encoded>,
  ): Promise<T>;
  /** Waits, in order, until `cost` can be spent without any window of `perMs` holding more than `rate`. */
  throttle(key: string, options: ThrottleOptions): Promise<Spend>;

  /** Picks up the lease that `detach()` gave up, and renews it. */
  resume<L extends Lease | MultiLease = Lease>(ticket: string, options?: ResumeOptions): Promise<L>;
  /** Who holds the key on the backend, and who waits. */
  inspect(key: string): Promise<KeyStatus>;
  /** The key's status as it is, and then whenever its holders change. A slow reader gets only the latest. */
  watch(key: string, options?: WatchOptions): AsyncIterableIterator<KeyStatus>;
  /** Ends the lease with this fence, or every lease of the key. Returns the number ended. */
  forceRelease(key: string, fence?: number, options?: AdminOptions): Promise<number>;
  /** Forgets the success of a `once`, so that the next caller runs the work. Returns whether there was one. */
  forget(key: string, options?: AdminOptions): Promise<boolean>;
  /** Caps the key's limit and rate for all callers. 0 pauses the key, and `null` lifts the cap. It ends no lease. */
  setLimit(key: string, limit: number | null, options?: LimitOptions): Promise<void>;
  /** Like `close()`, but the leases are aborted only if they are still held after `drainMs`. */
  close(options: CloseOptions | undefined): Promise<void>;
  /** Rejects waits, aborts leases, lets running `work` end, releases and disconnects. */
  close(): Promise<void>;
}
