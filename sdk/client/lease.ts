import type { Scope } from '../../src/leasing/locker.ts';

/** Node 20 and some browsers have only the registered symbol, which is also what compilers fall back to. */
export const asyncDispose: typeof Symbol.asyncDispose =
  Symbol.asyncDispose ?? Symbol.for('Symbol.asyncDispose');

/** Streams are named by their members, so that these types need neither Node's nor the DOM's. */
type Streamed = { body: unknown; status: number } | { getReader: unknown } | { pipe: unknown };

interface LeaseBase extends AsyncDisposable {
  /** Whom the lease excludes. */
  readonly scope: Scope;
  /** Aborts when the lease is lost or the client is closed. A release does not abort it. */
  readonly signal: AbortSignal;
  /** Returns whether the lease was still held. It never rejects, and may be called again. */
  release(): Promise<boolean>;
  /**
   * Releases, and tells every for-any waiter that the work is done. Each gets a copy of the value. One that cannot be
   * copied or sent is left out, with an `unshared` event.
   */
  complete(value?: unknown): Promise<boolean>;
  /** Extends the lease now. Rejects with `lease_lost` if it is gone, and `unavailable` if nobody answers. */
  renew(options?: { ttlMs?: number }): Promise<void>;
  /**
   * Returns a stream of the same kind that puts off this lease's release until it ends, fails or is cancelled. So
   * it may outlive `withLock` or `await using`. It fails if the lease is lost, or if nobody reads it for 30 s.
   */
  holdFor<T extends Streamed>(source: T): T;
  holdFor<Item>(source: AsyncIterable<Item>): AsyncIterableIterator<Item>;
  /** Stops renewal, and returns a secret for `resume` in another request or process. */
  detach(): string;
}

/** The right to hold a share of one key. */
export interface Lease extends LeaseBase {
  readonly key: string;
  /** Greater than every earlier fence of this key. `null` where the lease is not from the main backend alone. */
  readonly fence: number | null;
}

/** Leases on several keys, which are held and lost together. */
export interface MultiLease extends LeaseBase {
  /** In the order in which they were taken. */
  readonly keys: readonly string[];
  fenceOf(key: string): number | null;
}
