import type { Scope, Ticket } from '../../../src/leasing/locker.ts';
import { type GrantContext, RenewingGrant } from '../../../src/leasing/renewing-grant.ts';
import { onAbort } from '../../../src/leasing/runtime.ts';
import { isHeld, type ReleaseOptions } from '../../../src/protocol/messages.ts';
import type { KeepingChannel } from './keeping-channel.ts';

/** What the key granted, and the means by which it did. */
export interface Granted {
  grant: RenewingGrant;
  channel: KeepingChannel;
  context: GrantContext;
}

export interface LeaseListener {
  recalled(lease: SharedLease): void;
  lost(lease: SharedLease, reason: unknown): void;
}

/**
 * One lease from the key, which a client's callers hold in turn. It is either full, and renews itself like any
 * lease, or kept: it then lasts only `keepMs`, and only its use renews it.
 */
export class SharedLease {
  readonly scope: Scope;
  #grant: RenewingGrant;
  readonly #channel: KeepingChannel;
  readonly #context: GrantContext;
  readonly #keepMs: number;
  readonly #listener: LeaseListener;
  #isRefreshing = false;
  #mayRenew = true;
  #owesStop: boolean;

  /** The listener hears nothing until `start`. */
  constructor({ grant, channel, context }: Granted, keepMs: number, listener: LeaseListener) {
    this.scope = grant.scope;
    this.#grant = grant;
    this.#channel = channel;
    this.#context = context;
    this.#keepMs = keepMs;
    this.#listener = listener;
    this.#owesStop = channel.lastFence > 0;
  }

  start(): void {
    this.#channel.onRecall = () => this.#listener.recalled(this);
    this.#follow(this.#grant);
  }

  get isKept(): boolean {
    return this.#channel.isKept;
  }

  get isWanted(): boolean {
    return this.#channel.isWanted;
  }

  get wantedAtMs(): number {
    return this.#channel.wantedAtMs ?? Infinity;
  }

  get validUntilMs(): number {
    return this.#grant.validUntilMs;
  }

  /** A kept lease reports a short TTL. Otherwise a call with several locks would take it for worn, and renew it. */
  get ttlMs(): number {
    return this.isKept ? this.#keepMs / 2 : this.#grant.ttlMs;
  }

  /** Notices a deadline whose timer has not run yet. */
  checkDeadline(): void {
    void this.#grant.lost;
  }

  /** Whether it could serve another caller. */
  isUsable(nowMs: number): boolean {
    const { isStopped, isKept, fence, lastFence } = this.#channel;
    const lastsMs = isKept ? this.#keepMs : this.#grant.ttlMs;
    // A client that is cut off would miss a forced release, so silence ends its grants.
    const isInTouch = this.#channel.isInTouch(nowMs);
    return !isStopped && fence < lastFence && isInTouch && this.validUntilMs - nowMs >= lastsMs / 2;
  }

  /** Returns the next caller's fence. The lease must be usable. */
  nextFence(nowMs: number): number {
    const fence = ++this.#channel.fence;
    if (nowMs - this.#channel.heardAtMs > this.#keepMs / 4 && !this.#isRefreshing) void this.#refresh();
    return fence;
  }

  /** Tells the key who holds the lease, unless it knows, and makes the lease a full one. */
  confirmHolder(): void {
    const { isKept, fence, namedFence, isStopped } = this.#channel;
    if (isKept || namedFence !== fence || (isStopped && this.#owesStop)) this.#renewQuietly();
  }

  /** Sends what a recall is waiting for, if anything, now that a caller holds the lease. */
  answerRecall(): void {
    const { isWanted, isKept, isStopped } = this.#channel;
    if (isWanted && (isKept || isStopped)) this.confirmHolder();
  }

  renew(ttlMs?: number): Promise<void> {
    const channel = this.#channel;
    // The later callers asked for the old TTL.
    if (ttlMs !== undefined) channel.isStopped = true;
    if (channel.isStopped) this.#owesStop = false;
    if (channel.isKept && this.#mayRenew) this.#grant.startRenewing();
    channel.isKept = false;
    return this.#grant.renew(ttlMs);
  }

  stopRenewing(): void {
    this.#mayRenew = false;
    this.#channel.isStopped = true;
    this.#grant.stopRenewing();
  }

  /** Releases the lease, but keeps it if nobody else wants it. It returns whether the lease was held until then. */
  async keep(): Promise<boolean> {
    const [channel, full] = [this.#channel, this.#grant];
    full.stopRenewing();
    const sentAtMs = this.#context.runtime.clock.nowMs();
    // This is sent only once. A copy that came late could shorten the lease under a later caller.
    const reply = await channel.send({ op: 'release', id: channel.id, fence: channel.fence, keep: true });
    if (reply.status === 'released' || reply.status === 'not_held') {
      channel.isStopped = true;
      channel.close(true);
      full.detach();
      return reply.status === 'released';
    }
    if (!isHeld(reply) || channel.isWanted || full.lost.aborted) {
      channel.isStopped = true;
      // If the first release took effect, this one finds nothing, which is no loss.
      await full.release();
      return true;
    }
    // The key has taken back the time that earlier renewals promised. A new grant never hears their replies.
    const [ticket] = channel.handOver(() => full.detach());
    const kept = new RenewingGrant(this.#context, ticket as Ticket, channel, reply, sentAtMs);
    kept.stopRenewing();
    channel.isKept = true;
    this.#follow(kept);
    return true;
  }

  release(options?: ReleaseOptions): Promise<boolean> {
    return this.#grant.release(options);
  }

  #follow(grant: RenewingGrant): void {
    this.#grant = grant;
    onAbort(grant.lost, (reason) => this.#listener.lost(this, reason));
  }

  /** A failure stops the lease, and a loss aborts its signal, so the error has nothing to add. */
  #renewQuietly(): void {
    if (this.#mayRenew) this.renew().catch(() => {});
  }

  async #refresh(): Promise<void> {
    this.#isRefreshing = true;
    await this.#grant.renew().catch(() => {});
    this.#isRefreshing = false;
  }
}
