import type { Grant, Scope, Ticket } from '../../../src/leasing/locker.ts';
import { Abort, type Signal } from '../../../src/leasing/runtime.ts';
import { LockError } from '../../../src/protocol/lock-error.ts';
import type { ReleaseOptions } from '../../../src/protocol/messages.ts';
import type { SharedLease } from './shared-lease.ts';

const RAN_OUT =
  'The lease had at most keepMs, and ran out before a renewal was confirmed. Set keepMs: 0 if pauses are this long.';

interface Queue {
  leave(lease: SharedLease, options: ReleaseOptions | undefined): Promise<boolean>;
}

/** One caller's turn with a shared lease. After its release it can no longer touch that lease. */
export class LocalGrant implements Grant {
  readonly fence: number;
  readonly sinceMs: number;
  readonly #lease: SharedLease;
  readonly #queue: Queue;
  readonly #lost = new Abort();
  readonly #beganKept: boolean;
  #released: Promise<boolean> | undefined;

  constructor(lease: SharedLease, queue: Queue, fence: number, sinceMs: number) {
    this.#lease = lease;
    this.#queue = queue;
    this.#beganKept = lease.isKept;
    this.fence = fence;
    this.sinceMs = sinceMs;
  }

  get scope(): Scope {
    return this.#lease.scope;
  }

  get ttlMs(): number {
    return this.#lease.ttlMs;
  }

  get validUntilMs(): number {
    return this.#lease.validUntilMs;
  }

  get partlyHeldUntilMs(): number {
    return this.validUntilMs;
  }

  get lost(): Signal {
    if (!this.#released) this.#lease.checkDeadline();
    return this.#lost;
  }

  lose(reason: LockError, keepMs: number): void {
    // The usual advice, to raise the TTL, would not help a grant that never got its full TTL.
    const { cause } = reason;
    const wasShort = cause === 'expired' && this.#beganKept && this.validUntilMs - this.sinceMs < keepMs;
    this.#lost.abort(wasShort ? new LockError('lease_lost', RAN_OUT, { cause }) : reason);
  }

  async renew(ttlMs?: number): Promise<void> {
    if (this.#released) throw new LockError('lease_lost', 'The lease was released or detached.');
    await this.#lease.renew(ttlMs);
  }

  stopRenewing(): void {
    if (!this.#released) this.#lease.stopRenewing();
  }

  release(options?: ReleaseOptions): Promise<boolean> {
    this.#released ??= this.#queue.leave(this.#lease, options);
    return this.#released;
  }

  detach(): Ticket[] {
    return this.checkDetach();
  }

  checkDetach(): never {
    throw new LockError('invalid', 'A lease with keepMs cannot be detached. Acquire it with keepMs: 0.');
  }
}
