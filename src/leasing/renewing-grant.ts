import { LockError } from '../protocol/lock-error.ts';
import {
  type Failure,
  type Held,
  isHeld,
  type LossReason,
  type ReleaseOptions,
  type RenewRequest,
  type Terms,
} from '../protocol/messages.ts';
import type { Acquisition, NoticeListener } from './acquisition.ts';
import { CLOSED } from './connector.ts';
import type { BackendContext } from './context.ts';
import { alreadyReleased, errorOf } from './errors.ts';
import type { Grant, Scope, Ticket } from './locker.ts';
import { sendRelease } from './release.ts';
import type { Renewable } from './renewer.ts';
import type { PendingRequest, TimedReply } from './requests/pending-request.ts';
import { Abort, type Signal } from './signal.ts';
import { DRIFT_MARGIN_MS, validUntil } from './validity.ts';

/** A lease on HTTP moves to a socket after this long, so that it hears of a forced release at once. */
const LINK_AFTER_MS = 1000;
const GRACE_LINK_AFTER_MS = 50;
/** Renewals are brought forward to a multiple of this, so that those of many leases fall together. */
const GATHER_MS = 100;
const SHORTEST_PAUSE_MS = 10;

/**
 * A lease on one key. It renews itself when half of its TTL is left, and goes on trying until its deadline.
 * Once it has counted itself lost, it never comes back.
 */
export class RenewingGrant implements Grant, NoticeListener, Renewable {
  readonly scope: Scope;
  readonly fence: number;
  ttlMs: number;
  validUntilMs = -Infinity;
  /** When the renewer will wake it, and its place there. */
  atMs = Infinity;
  index = -1;
  protected readonly context: BackendContext;
  protected autoRenew = true;
  readonly #terms: Terms;
  readonly #lost = new Abort();
  #acquisition!: Acquisition;
  /** A lease is `expired` by this client's clock, though the key may hold it still. It is `gone` once the key says so. */
  #state: 'held' | 'expired' | 'gone' | 'released' = 'held';
  #released: Promise<boolean> | undefined;
  #renewAtMs = Infinity;
  /** When to put the lease on a link that would tell of its loss. */
  #linkAtMs = Infinity;
  /** The renewal in the background, while it is unanswered. */
  #renewal: PendingRequest | undefined;
  #lastFailure: Failure | undefined;

  constructor(context: BackendContext, terms: Terms, { fence, ttlMs }: Held) {
    this.scope = context.scope;
    this.fence = fence;
    this.ttlMs = ttlMs;
    this.context = context;
    this.#terms = terms;
  }

  /** From now on, the lease is renewed and released through this acquisition, and hears its notices. */
  attach(acquisition: Acquisition): this {
    this.#acquisition = acquisition;
    acquisition.listener = this;
    return this;
  }

  start(held: Held, sentAtMs: number): this {
    this.extend(held, sentAtMs);
    return this;
  }

  protected get acquisition(): Acquisition {
    return this.#acquisition;
  }

  get partlyHeldUntilMs(): number {
    return this.validUntilMs;
  }

  get isAged(): boolean {
    return this.leftMs() < 0.75 * this.ttlMs - DRIFT_MARGIN_MS;
  }

  get lost(): Signal {
    this.isHeld();
    return this.#lost;
  }

  async renew(ttlMs?: number): Promise<void> {
    if (this.isHeld()) {
      const message = this.renewal({ ttlMs });
      // The caller must hear of a failure while the lease still has time to do something about it.
      const patienceMs = Math.min(this.context.timeoutMs, this.leftMs() / 4);
      const answer = await this.acquisition.send(message, { patienceMs }).answer;
      this.renewed(answer, message);
      if (this.isHeld() && answer.reply !== CLOSED && !isHeld(answer.reply)) throw errorOf(answer.reply);
    }
    if (!this.isHeld()) throw this.#lost.reason ?? alreadyReleased();
  }

  stopRenewing(): void {
    this.autoRenew = false;
    this.#renewal?.end(CLOSED);
    this.plan();
  }

  release(options: ReleaseOptions = {}): Promise<boolean> {
    this.#released ??= this.#release(options);
    return this.#released;
  }

  detach(): Ticket[] {
    const { id, client } = this.acquisition;
    this.leave(false);
    return [{ key: client.key, id, fence: this.fence, terms: this.#terms }];
  }

  wake(): void {
    if (!this.isHeld()) return;
    const { routes } = this.acquisition.client;
    const nowMs = this.context.runtime.clock.nowMs();
    if (this.#linkAtMs <= nowMs && routes) this.#linkAtMs = routes.socketAtMs(this.acquisition);
    if (this.#linkAtMs <= nowMs || (this.autoRenew && this.#renewAtMs <= nowMs)) {
      if (!this.#renewal) void this.#renewInBackground();
      // The lease is running short, so this cannot wait to learn whether the first copy is lost.
      else if (this.#renewAtMs <= nowMs) this.#renewal.hurry();
      this.#linkAtMs = Infinity;
      this.#renewAtMs = nowMs + Math.max(SHORTEST_PAUSE_MS, this.leftMs() / 2);
    }
    this.plan();
  }

  onLost(reason: LossReason): void {
    this.#lose('gone', reason);
  }

  onUnlinked(): void {
    // With a grace, the key has started to count. So this ignores the pause that follows a failed socket.
    if (this.acquisition.hasGrace && !this.#renewal && this.isHeld()) void this.#renewInBackground();
    else this.#linkAtMs = -Infinity;
    this.plan();
  }

  /** Returns the request that renews this lease. */
  protected renewal(fields: Pick<RenewRequest, 'ttlMs' | 'forMs'>, _isInBackground = false): RenewRequest {
    return { op: 'renew', id: this.acquisition.id, ...fields };
  }

  /** Whether a reply is about this lease. Another fence means that it ended, and a late copy of its acquire was granted. */
  protected isOwn({ fence }: Held): boolean {
    return fence === this.fence;
  }

  protected renewed({ reply, sentAtMs }: TimedReply, sent: RenewRequest): void {
    if (!this.isHeld() || reply === CLOSED) return;
    if (reply.status === 'not_held') this.#lose('gone', reply.reason);
    else if (isHeld(reply) && !this.isOwn(reply)) this.#lose('expired', 'expired');
    else if (isHeld(reply) && !sent.forMs) this.extend(reply, sentAtMs);
    else {
      if (!isHeld(reply)) this.#lastFailure = reply as Failure;
      this.#planLink();
      this.plan();
    }
  }

  protected extend(held: Held, sentAtMs: number): void {
    this.#lastFailure = undefined;
    this.ttlMs = held.ttlMs;
    this.validUntilMs = Math.max(this.validUntilMs, validUntil(sentAtMs, held));
    const halfwayMs = this.validUntilMs - this.ttlMs / 2;
    const gatheredMs = this.ttlMs < 32 * GATHER_MS ? halfwayMs : halfwayMs - (halfwayMs % GATHER_MS);
    this.renewAt(gatheredMs);
    this.#planLink();
    this.plan();
  }

  protected renewAt(atMs: number): void {
    this.#renewAtMs = Math.max(atMs, this.context.runtime.clock.nowMs() + SHORTEST_PAUSE_MS);
  }

  protected plan(): void {
    if (this.#state !== 'held') return;
    const renewAtMs = this.autoRenew ? this.#renewAtMs : Infinity;
    this.context.renewer.wakeAt(this, Math.min(this.validUntilMs, renewAtMs, this.#linkAtMs));
  }

  protected leftMs(): number {
    return this.validUntilMs - this.context.runtime.clock.nowMs();
  }

  /** After a pause, the deadline may have passed before its timer has run. So every use checks the clock. */
  protected isHeld(): boolean {
    if (this.#state === 'held' && this.leftMs() <= 0) this.#lose('expired');
    return this.#state === 'held';
  }

  /** Stops looking after the lease, and sends nothing. */
  protected leave(isSettled: boolean): void {
    this.endWith(Promise.resolve(false));
    this.acquisition.close(isSettled);
  }

  /** Stops looking after the lease. A later `release` sends nothing, and returns this. */
  protected endWith(wasHeld: Promise<boolean>): void {
    this.#stop('released');
    this.#released ??= wasHeld;
  }

  #planLink(): void {
    this.#linkAtMs = Infinity;
    if (!this.context.sockets?.source.connector || this.acquisition.isLinked) return;
    const afterMs = this.acquisition.hasGrace ? GRACE_LINK_AFTER_MS : LINK_AFTER_MS;
    this.#linkAtMs = this.context.runtime.clock.nowMs() + afterMs;
  }

  async #renewInBackground(): Promise<void> {
    // A lease that does not renew itself only wants a link. It asks for the time that it has already, and just once.
    const message = this.renewal(this.autoRenew ? {} : { forMs: Math.ceil(this.leftMs()) }, true);
    const options = this.autoRenew ? { retryUntilMs: this.validUntilMs } : { patienceMs: 0 };
    this.#renewal = this.acquisition.send(message, options);
    const answer = await this.#renewal.answer;
    this.#renewal = undefined;
    this.renewed(answer, message);
  }

  #lose(state: 'expired' | 'gone', reason?: LossReason): void {
    if (this.#state !== 'held') return;
    const failure = this.#renewal?.patience.failure ?? this.#lastFailure;
    this.#stop(state);
    this.acquisition.close(state === 'gone');
    const message = lossMessage(reason, this.leftMs(), failure);
    this.#lost.abort(new LockError('lease_lost', message, { cause: reason ?? 'expired' }));
  }

  #stop(state: 'expired' | 'gone' | 'released'): void {
    this.#state = state;
    this.context.renewer.delete(this);
  }

  #release(options: ReleaseOptions): Promise<boolean> {
    const { acquisition, validUntilMs } = this;
    const wasHeld = this.isHeld();
    if (this.#state === 'gone' && !options.unused) return Promise.resolve(false);
    this.#stop('released');
    if (wasHeld) return sendRelease(acquisition, options, validUntilMs);
    // The key may hold the lease still. But work that outlived it must not be announced as done.
    const reopened = acquisition.client.open(acquisition.id);
    return sendRelease(reopened, { unused: options.unused }, validUntilMs).then(() => false);
  }
}

function lossMessage(reason: LossReason | undefined, leftMs: number, failure: Failure | undefined): string {
  if (reason === 'forced') return 'The lease was released by force.';
  if (leftMs > 0) return 'The backend no longer has the lease, though it had time left.';
  return `The lease ran out before a renewal was confirmed. ${failure?.message ?? 'Raise ttlMs if pauses are this long.'}`;
}
