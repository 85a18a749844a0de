import { LockError } from '../protocol/lock-error.ts';
import { type Held, isHeld, type LossReason, type ReleaseOptions } from '../protocol/messages.ts';
import { errorOf } from './errors.ts';
import type { Grant, Scope, Ticket } from './locker.ts';
import { sendWithRetries, type TimedReply } from './retry.ts';
import { Abort, backOffMs, type Cancel, type Runtime, type Signal } from './runtime.ts';
import { type Channel, isUnreachable, type Unreachable } from './transport.ts';

/** A call gives up, however long it may wait, once this many grants have run out before it could use them. */
export const MAX_EXPIRED_GRANTS = 10;

/** How long a release that failed may hold up `close()`, or the process's exit. */
const RELEASE_RETRY_MS = 2000;

export const DRIFT_MARGIN_MS = 20;

/**
 * Until when a lease surely lasts, on the client's own clock. The key counts `validForMs` from when it
 * received the message, which cannot be before it was sent, so no two clocks are compared.
 */
export function validUntil(sentAtMs: number, { validForMs }: Held): number {
  const DRIFT_MARGIN_SHARE = 0.05;

  return sentAtMs + validForMs * (1 - DRIFT_MARGIN_SHARE) - DRIFT_MARGIN_MS;
}

/** What a grant needs of the locker that made it. */
export interface GrantContext {
  readonly scope: Scope;
  readonly runtime: Runtime;
  readonly timeoutMs: number;
  readonly closed: boolean;
  openChannel(key: string, id: string): Channel;
  /** Keeps the process alive, and the locker open, until `work` ends. */
  finishFirst(work: Promise<unknown>): void;
}

/**
 * A lease on one key. It renews itself when half of its TTL is left, and retries until its deadline.
 * Once it has counted itself lost, it never comes back.
 */
export class RenewingGrant implements Grant {
  readonly scope: Scope;
  readonly fence: number;
  ttlMs: number;
  validUntilMs = -Infinity;
  readonly #context: GrantContext;
  readonly #ticket: Ticket;
  readonly #channel: Channel;
  readonly #lost = new Abort();
  /** A lease is `expired` by this client's clock, though the key may hold it still. It is `gone` once the key says so. */
  #state: 'held' | 'expired' | 'gone' | 'released' = 'held';
  #released: Promise<boolean> | undefined;
  #autoRenew = true;
  #failedRenewals = 0;
  #cancelTimer: Cancel | undefined;
  #renewalError: LockError | undefined;

  constructor(context: GrantContext, ticket: Ticket, channel: Channel, held: Held, sentAtMs: number) {
    this.scope = context.scope;
    this.fence = held.fence;
    this.ttlMs = held.ttlMs;
    this.#context = context;
    this.#ticket = ticket;
    this.#channel = channel;
    this.#extend(held, sentAtMs);
    channel.onNotice((notice) => {
      if (notice.type === 'lost') this.#lose('gone', notice.reason);
      else if (notice.type === 'needs-socket')
        void (this.#autoRenew ? this.#renewInBackground() : this.#moveToSocket());
    });
  }

  get partlyHeldUntilMs(): number {
    return this.validUntilMs;
  }

  get lost(): Signal {
    this.#isHeld();
    return this.#lost;
  }

  async renew(ttlMs?: number): Promise<void> {
    if (this.#isHeld()) {
      const request = { op: 'renew', id: this.#ticket.id, ttlMs } as const;
      const { runtime, timeoutMs } = this.#context;
      // The caller must hear of a failure while the lease still has time to do something about it.
      const options = { timeoutMs: Math.min(timeoutMs, this.#leftMs() / 4) };
      this.#applyRenewal(await sendWithRetries(this.#channel, request, runtime, options));
      if (this.#renewalError && this.#isHeld()) throw this.#renewalError;
    }
    if (this.#isHeld()) return;
    throw this.#lost.reason ?? new LockError('lease_lost', 'The lease was released or detached.');
  }

  /** Undoes `stopRenewing`. The first renewal comes when half of the time that is left has passed. */
  startRenewing(): void {
    this.#autoRenew = true;
    this.#renewAfter(this.#leftMs() / 2);
  }

  stopRenewing(): void {
    this.#autoRenew = false;
    this.#renewAfter(Infinity);
  }

  release(options: ReleaseOptions = {}): Promise<boolean> {
    this.#released ??= this.#release(options);
    return this.#released;
  }

  detach(): Ticket[] {
    if (this.#isHeld()) this.#channel.close(false);
    this.#stop('released');
    this.#released ??= Promise.resolve(false);
    return [this.#ticket];
  }

  #applyRenewal({ reply, sentAtMs }: Omit<TimedReply, 'inDoubt'>): void {
    if (!this.#isHeld()) return;
    if (reply.status === 'not_held') this.#lose('gone', reply.reason);
    else if (!isHeld(reply)) this.#renewalError = errorOf(reply);
    // Another fence means that the lease ended and a late copy of its acquire was granted since.
    else if (reply.fence !== this.fence) this.#lose('expired', 'expired');
    else this.#extend(reply, sentAtMs);
  }

  #extend(held: Held, sentAtMs: number): void {
    this.#renewalError = undefined;
    this.ttlMs = held.ttlMs;
    this.validUntilMs = Math.max(this.validUntilMs, validUntil(sentAtMs, held));
    this.#failedRenewals = 0;
    this.#renewAfter(this.#leftMs() - this.ttlMs / 2);
  }

  /** One timer serves the next renewal or the deadline, whichever comes first. */
  #renewAfter(ms: number): void {
    this.#cancelTimer?.();
    if (this.#state !== 'held') return;
    const { clock } = this.#context.runtime;
    const leftMs = this.#leftMs();
    const dueMs = Math.max(10, ms);
    this.#cancelTimer =
      this.#autoRenew && dueMs < leftMs
        ? clock.after(dueMs, () => this.#renewInBackground())
        : clock.after(leftMs, () => this.#lose('expired'));
  }

  async #renewInBackground(): Promise<void> {
    if (!this.#isHeld()) return;
    const { runtime } = this.#context;
    // This renewal may never be answered, so the next one is planned now.
    this.#renewAfter(this.#leftMs() / 2);
    const sentAtMs = runtime.clock.nowMs();
    const reply = await this.#channel.send({ op: 'renew', id: this.#ticket.id }, this.validUntilMs);
    this.#applyRenewal({ reply, sentAtMs });
    if (isHeld(reply)) return;
    const pauseMs = backOffMs(runtime, this.#failedRenewals++, 20, 2000);
    this.#renewAfter(Math.min(pauseMs, this.#leftMs() / 2));
  }

  /** A lease that does not renew itself asks only for the time that it has already. */
  async #moveToSocket(): Promise<void> {
    if (!this.#isHeld()) return;
    const reply = await this.#channel.send({
      op: 'renew',
      id: this.#ticket.id,
      forMs: Math.ceil(this.#leftMs()),
    });
    if (reply.status === 'not_held') this.#lose('gone', reply.reason);
  }

  #leftMs(): number {
    return this.validUntilMs - this.#context.runtime.clock.nowMs();
  }

  /** After a pause, the deadline may have passed before its timer has run. So every use checks the clock. */
  #isHeld(): boolean {
    if (this.#leftMs() <= 0) this.#lose('expired');
    return this.#state === 'held';
  }

  #lose(state: 'expired' | 'gone', reason?: LossReason): void {
    if (this.#state !== 'held') return;
    this.#stop(state);
    this.#channel.close(state === 'gone');
    const message =
      reason === 'forced'
        ? 'The lease was released by force.'
        : `The lease ran out before a renewal was confirmed. ${this.#renewalError?.message ?? 'Raise ttlMs if pauses are this long.'}`;
    this.#lost.abort(new LockError('lease_lost', message, { cause: reason ?? 'expired' }));
  }

  #stop(state: 'expired' | 'gone' | 'released'): void {
    this.#state = state;
    this.stopRenewing();
  }

  async #release(options: ReleaseOptions): Promise<boolean> {
    const held = this.#isHeld();
    if (this.#state === 'gone' && !options.unused) return false;
    this.#stop('released');
    // Work that outlived its lease must not be announced as done.
    const { reply, inDoubt } = await this.#sendRelease(
      held ? options : { unused: options.unused },
      held && this.#channel,
    );
    // After a repeat, a bare `not_held` may only mean that the first copy got through.
    return held && !(reply.status === 'not_held' && (reply.reason || !inDoubt));
  }

  async #sendRelease(options: ReleaseOptions, open: Channel | false, retries = 0): Promise<TimedReply> {
    const context = this.#context;
    const { key, id } = this.#ticket;
    const channel = open || context.openChannel(key, id);
    const answer = await sendWithRetries(channel, { op: 'release', id, ...options }, context.runtime, {
      timeoutMs: retries === 1 ? Math.min(context.timeoutMs, RELEASE_RETRY_MS) : 0,
      overloadMs: context.timeoutMs,
    });
    const { status } = answer.reply;
    channel.close(status === 'released' || status === 'not_held');

    // The caller goes on now. Retrying in the background spares the waiters the rest of the TTL.
    const { clock } = context.runtime;
    if ((isUnreachable(answer.reply) || status === 'queue_full') && clock.nowMs() < this.validUntilMs) {
      const { kind, retryAtMs = 0 } = answer.reply as Unreachable;
      if (retries === 0 && !kind) context.finishFirst(this.#sendRelease(options, false, 1));
      else
        clock.after(
          Math.max(retryAtMs - clock.nowMs(), backOffMs(context.runtime, retries, 100, 10_000)),
          () => {
            if (!context.closed) void this.#sendRelease(options, false, retries + 1);
          },
        );
    }
    return answer;
  }
}
