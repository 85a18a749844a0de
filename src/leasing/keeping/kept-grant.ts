import { type Held, isHeld, type RenewRequest, type Terms } from '../../protocol/messages.ts';
import { CLOSED } from '../connector.ts';
import type { BackendContext } from '../context.ts';
import { RenewingGrant } from '../renewing-grant.ts';
import type { TimedReply } from '../requests/pending-request.ts';

/**
 * A lease that a client's callers hold in turn, each with the next fence of a block that the key has set aside.
 * It is either full, and renews itself like any lease, or kept: it then lasts only `keepMs`, and only its use renews it.
 */
export class KeptGrant extends RenewingGrant {
  isKept = false;
  /** Called when someone else wants the key, or when the lease can serve no further caller. */
  onRecall: (() => void) | undefined;
  readonly #keepMs: number;
  /** The last fence that a caller was granted, the last that the key was told of, and the end of the block. */
  #usedFence: number;
  #namedFence: number;
  #lastFence = 0;
  #heardAtMs = -Infinity;
  #heardAtWallMs = -Infinity;
  /** Whether a caller has ended the lease's use for others, as by asking for another TTL. */
  #isSpent = false;
  #mayRenew = true;
  #isRefreshing = false;
  /** Whether the key has a block on its books that it has not been told to take back. */
  #owesStop: boolean;

  constructor(context: BackendContext, terms: Terms, held: Held, keepMs: number) {
    super(context, terms, held);
    this.#keepMs = keepMs;
    this.#usedFence = this.#namedFence = held.fence;
    this.#owesStop = held.lastFence !== undefined;
  }

  override start(held: Held, sentAtMs: number): this {
    this.#readBlock(held, false);
    return super.start(held, sentAtMs);
  }

  /** When the client first heard that the lease must end. */
  get wantedAtMs(): number | undefined {
    return this.acquisition.wantedAtMs;
  }

  /** A kept lease is short by design, so that does not make it aged. */
  override get isAged(): boolean {
    return this.isKept ? this.leftMs() < this.#keepMs / 3 : super.isAged;
  }

  get #isStopped(): boolean {
    return this.#isSpent || this.acquisition.mustStop;
  }

  /** Whether it could serve another caller. */
  isUsable(nowMs: number): boolean {
    // A client that is cut off would miss a forced release, so silence ends its grants. The wall clock has a say too,
    // because the monotonic one may stand still while a machine is suspended.
    const silentMs = Math.max(
      nowMs - this.#heardAtMs,
      this.context.runtime.clock.wallMs() - this.#heardAtWallMs,
    );
    const lastsMs = this.isKept ? this.#keepMs : this.ttlMs;
    const hasFence = this.#usedFence < this.#lastFence;
    return (
      !this.#isStopped && hasFence && silentMs < this.#keepMs && this.validUntilMs - nowMs >= lastsMs / 2
    );
  }

  /** Returns the next caller's fence. The lease must be usable. */
  nextFence(nowMs: number): number {
    const fence = ++this.#usedFence;
    if (nowMs - this.#heardAtMs > this.#keepMs / 4 && !this.#isRefreshing) void this.#refresh();
    return fence;
  }

  /** Tells the key who holds the lease, unless it knows, and makes the lease a full one. */
  confirmHolder(): void {
    const isNews = this.isKept || this.#namedFence !== this.#usedFence || (this.#isStopped && this.#owesStop);
    // A failure stops the lease, and a loss aborts its signal, so the error has nothing to add.
    if (isNews && this.#mayRenew) this.renew().catch(() => {});
  }

  /** Sends what a recall is waiting for, if anything, now that a caller holds the lease. */
  answerRecall(): void {
    if (this.wantedAtMs !== undefined && (this.isKept || this.#isStopped)) this.confirmHolder();
  }

  override renew(ttlMs?: number): Promise<void> {
    // The later callers asked for the old TTL.
    if (ttlMs !== undefined) this.#isSpent = true;
    if (this.#isStopped) this.#owesStop = false;
    if (this.isKept && this.#mayRenew) {
      this.autoRenew = true;
      this.renewAt(this.validUntilMs - this.leftMs() / 2);
      this.plan();
    }
    this.isKept = false;
    return super.renew(ttlMs);
  }

  override stopRenewing(): void {
    this.#mayRenew = false;
    this.#isSpent = true;
    super.stopRenewing();
  }

  /** Releases the lease, but keeps it if nobody else wants it. It returns whether the lease was held until then. */
  async keep(): Promise<boolean> {
    const { acquisition } = this;
    super.stopRenewing();
    // The key takes back the time that earlier renewals promised, so their replies must not be heard.
    acquisition.withdraw();
    // This is sent only once. A copy that came late could shorten the lease under a later caller.
    const message = { op: 'release', id: acquisition.id, fence: this.#usedFence, keep: true } as const;
    const { reply, sentAtMs } = await acquisition.send(message, { onlyOnceMs: this.#keepMs }).answer;
    if (isHeld(reply)) this.#readBlock(reply, true);
    if (isHeld(reply) && this.wantedAtMs === undefined && this.isHeld()) {
      this.isKept = true;
      this.validUntilMs = -Infinity;
      this.extend(reply, sentAtMs);
      return true;
    }
    this.#isSpent = true;
    // If the first release took effect unheard, this one finds nothing, which is no loss.
    if (reply.status === 'released' || reply.status === 'not_held') this.leave(true);
    else await this.release();
    return reply.status !== 'not_held';
  }

  onWanted(): void {
    this.onRecall?.();
  }

  /** A recall may have been lost with the socket. */
  override onUnlinked(): void {
    this.acquisition.wanted(true);
    super.onUnlinked();
  }

  protected override renewal(
    fields: Pick<RenewRequest, 'ttlMs' | 'forMs'>,
    isInBackground = false,
  ): RenewRequest {
    this.#namedFence = this.#usedFence;
    const keep = isInBackground ? undefined : this.isKept;
    return { ...super.renewal(fields), fence: this.#usedFence, stop: this.#isStopped || undefined, keep };
  }

  protected override isOwn({ fence }: Held): boolean {
    return fence >= this.fence && fence <= this.#usedFence;
  }

  protected override renewed(answer: TimedReply, sent: RenewRequest): void {
    const { reply } = answer;
    // The new validity comes first, since a recall may lead at once to a last grant.
    super.renewed(answer, sent);
    if (isHeld(reply)) this.#readBlock(reply, !!sent.keep);
    else if (reply !== CLOSED) this.acquisition.wanted(true);
  }

  #readBlock(held: Held, askedToKeep: boolean): void {
    // A reply with no block came over HTTP, and then no recall would arrive.
    if (held.lastFence === undefined || !this.isOwn(held) || (askedToKeep && !held.kept)) {
      this.acquisition.wanted(true);
      return;
    }
    const { clock } = this.context.runtime;
    this.#lastFence = Math.max(this.#lastFence, held.lastFence);
    this.#heardAtMs = clock.nowMs();
    this.#heardAtWallMs = clock.wallMs();
  }

  async #refresh(): Promise<void> {
    this.#isRefreshing = true;
    await super.renew().catch(() => {});
    this.#isRefreshing = false;
  }
}
