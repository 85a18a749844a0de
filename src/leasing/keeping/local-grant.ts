import { LockError } from '../../protocol/lock-error.ts';
import type { ReleaseOptions } from '../../protocol/messages.ts';
import { alreadyReleased } from '../errors.ts';
import type { Grant, Scope, Ticket } from '../locker.ts';
import { Abort, type Signal } from '../signal.ts';
import type { KeptGrant } from './kept-grant.ts';

const RAN_OUT =
  'The lease had at most keepMs, and ran out before a renewal was confirmed. Set keepMs: 0 if pauses are this long.';

interface Queue {
  leave(lease: KeptGrant, options: ReleaseOptions | undefined): Promise<boolean>;
}

/** One caller's turn with a lease that the client keeps. After its release it can no longer touch that lease. */
export class LocalGrant implements Grant {
  readonly fence: number;
  readonly sinceMs: number;
  readonly #lease: KeptGrant;
  readonly #queue: Queue;
  readonly #lost = new Abort();
  readonly #beganKept: boolean;
  #released: Promise<boolean> | undefined;

  constructor(lease: KeptGrant, queue: Queue, fence: number, sinceMs: number) {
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

  get isAged(): boolean {
    return this.#lease.isAged;
  }

  get lost(): Signal {
    // Reading the lease's own signal makes it check its deadline.
    if (!this.#released) void this.#lease.lost;
    return this.#lost;
  }

  lose(reason: LockError, keepMs: number): void {
    // The usual advice, to raise the TTL, would not help a grant that never got its full TTL.
    const { cause } = reason;
    const wasShort = cause === 'expired' && this.#beganKept && this.validUntilMs - this.sinceMs < keepMs;
    this.#lost.abort(wasShort ? new LockError('lease_lost', RAN_OUT, { cause }) : reason);
  }

  async renew(ttlMs?: number): Promise<void> {
    if (this.#released) throw alreadyReleased();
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
