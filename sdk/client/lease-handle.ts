import { alreadyReleased } from '../../src/leasing/errors.ts';
import type { Grant } from '../../src/leasing/locker.ts';
import { GrantSet } from '../../src/leasing/several/grant-set.ts';
import { Abort, type Cancel, onAbort } from '../../src/leasing/signal.ts';
import { ttlMs } from '../../src/protocol/fields.ts';
import { aboutKey, LockError } from '../../src/protocol/lock-error.ts';
import type { ReleaseOptions } from '../../src/protocol/messages.ts';
import { optional, readOptions, record } from '../../src/protocol/schema.ts';
import { duration, quote } from '../../src/protocol/text.ts';
import { checkOnUse } from './checked-signal.ts';
import type { ClientContext } from './context.ts';
import { holdWhileRead, type StreamHold } from './hold-for.ts';
import type { Lease, MultiLease } from './lease.ts';
import { KeyLease, KeysLease, type LeaseActions } from './lease-object.ts';
import { loanOf } from './loan.ts';
import type { HoldOptions } from './options.ts';
import { packValue, reportUnshared, toWire } from './shared-result.ts';
import { wrapStream } from './streams.ts';
import { writeTicket } from './ticket.ts';
import { refuseGenerator } from './work.ts';

/** A stream that nobody reads for this long, or for the lease's TTL if that is longer, has been dropped. */
const UNREAD_MS = 30_000;

const renewOptions = record({ ttlMs: optional(ttlMs) });

/** The state behind a `Lease` or `MultiLease`. The client keeps the handle, and users get only the lease. */
export class LeaseHandle implements LeaseActions {
  readonly grant: Grant;
  isWorking = false;
  /** Aborts when the holder should stop. The lease's `signal` follows it. */
  readonly interrupted = new Abort();
  /** Takes the lease off the client's books. */
  readonly forget: Cancel;
  readonly #keys: string[];
  /** One for each key, if there are several. */
  readonly #grants: Grant[] | undefined;
  readonly #firstKey: string;
  readonly #client: ClientContext;
  readonly #cancelMaxHold: Cancel;
  #controller: AbortController | undefined;
  #cancelWatch: Cancel | undefined;
  #loss: LockError | undefined;
  /** Set once this holder has let go. The grant itself is kept while a nested call or a stream still uses it. */
  #released: Promise<boolean> | undefined;
  #releaseOptions: ReleaseOptions | undefined;
  /** Set once the grant itself is being released. */
  #ended: Promise<boolean> | undefined;
  /** For each nested call, how to tell it of a loss. */
  #loans: Set<Abort> | undefined;
  #openStreams = 0;
  #endListeners: ((wasHeld: boolean) => void)[] | undefined;

  constructor(
    client: ClientContext,
    keys: string[],
    grants: Grant[],
    { autoRenew = true, maxHoldMs = Infinity }: HoldOptions,
  ) {
    this.#grants = grants.length > 1 ? grants : undefined;
    this.grant = this.#grants ? new GrantSet(grants) : (grants[0] as Grant);
    this.#keys = keys;
    this.#firstKey = keys[0] as string;
    this.#client = client;

    if (!autoRenew) this.grant.stopRenewing();
    this.#cancelMaxHold = client.host.clock.after(maxHoldMs, () =>
      this.giveUp(new LockError('lease_lost', `Given up after maxHoldMs, ${duration(maxHoldMs)}.`)),
    );
    for (const key of keys) onAbort(this.#grantFor(key)?.lost, (error) => this.#lose(key, error));
    this.forget = client.lifetime.add(this);
  }

  /** Why `release` returned false. */
  get loss(): unknown {
    return (
      this.#loss ??
      aboutKey(this.#firstKey, new LockError('lease_lost', 'The lease had ended before its release.'))
    );
  }

  /** Returns nothing for another key, or after the release. */
  grantOn(key: string): Grant | undefined {
    return this.isReleased ? undefined : this.#grantFor(key);
  }

  /** A stream carries the holder's work on, so it may renew the lease and make nested calls. */
  get isReleased(): boolean {
    return !!this.#released && this.#openStreams === 0;
  }

  /** Runs the user's work. Whoever calls this releases the lease afterwards. */
  async run<L, T>(work: (lease: L) => T | PromiseLike<T>, lease: L): Promise<T> {
    this.isWorking = true;
    return refuseGenerator(await this.#inChain(() => work(lease)));
  }

  /** Returns a nested call's use of one of this lease's grants. The lease lasts until that is released too. */
  lend(grant: Grant): Grant {
    // After a pause, this notices a deadline whose timer has not run yet.
    this.#isHeld();
    this.#loans ??= new Set();
    const loans = this.#loans;
    const loan = new Abort();
    if (this.#loss) throw this.#loss;
    loans.add(loan);
    return loanOf(grant, loan, () => {
      loans.delete(loan);
      return this.#endIfUnused();
    });
  }

  asLease(): Lease {
    return new KeyLease(this, this.grant.scope, this.#firstKey, this.grant.fence);
  }

  asMultiLease(): MultiLease {
    const fenceOf = (key: string) => {
      const grant = this.#grantFor(key);
      if (!grant) throw new LockError('invalid', `${quote(String(key))} is not one of this lease's keys.`);
      return grant.fence;
    };
    return new KeysLease(this, this.grant.scope, this.#keys, fenceOf);
  }

  /** Most holders never read their signal, so it is made on the first read. */
  signal(): AbortSignal {
    // After a pause, this notices a deadline whose timer has not run yet.
    this.#isHeld();
    this.#watchDeadline();
    if (!this.#controller) {
      this.#controller = new AbortController();
      checkOnUse(this.#controller.signal, {
        check: () => this.#isHeld(),
        watch: () => this.#watchDeadline(),
      });
      onAbort(this.interrupted, (reason) => this.#controller?.abort(reason));
    }
    return this.#controller.signal;
  }

  /** Tells the holder and its nested calls that the lease is lost, and frees the key without waiting for them. */
  giveUp(error: LockError): void {
    this.#lose(this.#firstKey, error);
    // The holder may have let go already, and left the grant to a nested call.
    void (this.#released ? this.#endIfUnused() : this.release({}));
  }

  onEnd(listener: (wasHeld: boolean) => void): void {
    this.#endListeners ??= [];
    this.#endListeners.push(listener);
  }

  /** Releases once. Every call returns whether the lease was held until then. */
  release(options: ReleaseOptions): Promise<boolean> {
    if (!this.#released) {
      this.#releaseOptions ??= options;
      this.#released = this.#endIfUnused();
    }
    return this.#released;
  }

  async releaseByUser(done?: { value: unknown }): Promise<boolean> {
    const isFirst = !this.#released;
    const onUnshared = reportUnshared(this.#client.emit, this.#firstKey);
    const ending = done ? { done: true, value: toWire(packValue(done.value, onUnshared), onUnshared) } : {};
    return (await this.release(ending)) && isFirst;
  }

  async renew(options: unknown): Promise<void> {
    const { ttlMs } = readOptions(renewOptions, options);
    this.#mustBeHeld();
    const renewal = this.grant.renew(ttlMs);
    this.#client.host.keepAlive(renewal);
    await renewal.catch((error) => {
      throw this.#loss ?? aboutKey(this.#firstKey, error);
    });
  }

  holdFor(stream: unknown): unknown {
    return wrapStream(stream, (source) => {
      try {
        this.#mustBeHeld();
      } catch (error) {
        source.cancel(error).catch(() => {});
        throw error;
      }
      return holdWhileRead(source, this.#openStream(), this.#client.host.clock);
    });
  }

  detach(isMulti: boolean): string {
    this.#mustBeHeld();
    const grants = this.#grants ?? [this.grant];
    if (grants.some((grant) => grant.fence === null)) {
      throw new LockError('invalid', 'Only a lease with a fence can be detached. Set minScope.');
    }
    if (this.#loans?.size || this.#openStreams || grants.some((grant) => grant.isLoan))
      throw new LockError('invalid', 'A lease that nested calls or streams share cannot be detached.');
    this.grant.checkDetach?.();
    const tickets = this.grant.detach();
    this.#ended = this.#released = Promise.resolve(true);
    this.#cancelMaxHold();
    this.#cancelWatch?.();
    this.forget();
    return writeTicket(isMulti ? tickets : (tickets[0] as (typeof tickets)[0]));
  }

  /** Releases the grant, if the holder has let go and no nested call or stream can still use it. */
  #endIfUnused(): Promise<boolean> {
    if (this.#ended) return this.#ended;
    const wasHeld = this.#isHeld();
    if (!this.#releaseOptions || (wasHeld && (this.#loans?.size || this.#openStreams)))
      return Promise.resolve(wasHeld);
    // That check may have noticed a loss, and a listener to the loss may have released already.
    this.#ended ??= this.grant.release(wasHeld ? this.#releaseOptions : {}).then((held) => {
      this.forget();
      for (const listener of this.#endListeners ?? []) listener(held && wasHeld);
      return held && wasHeld;
    });
    this.#cancelMaxHold();
    this.#cancelWatch?.();
    this.#client.host.keepAlive(this.#ended);
    return this.#ended;
  }

  /** A Worker's timers end with their request, so each request that waits on the signal needs one of its own. */
  #watchDeadline(): void {
    const { sharesIo, clock } = this.#client.host;
    if (sharesIo || this.#ended) return;
    this.#cancelWatch?.();
    this.#cancelWatch = clock.after(Math.max(1, this.grant.validUntilMs - clock.nowMs()), () => {
      if (this.#isHeld()) this.#watchDeadline();
    });
  }

  #inChain<T>(step: () => T): T {
    const { chain } = this.#client;
    return chain ? chain.run(this, step) : step();
  }

  #openStream(): StreamHold {
    this.#openStreams++;
    let onOver: () => void;
    const over = new Promise<void>((resolve) => {
      onOver = resolve;
    });
    // A stream counts as running work: a close waits for it, and a Worker's request lives to send the release.
    void this.#client.lifetime.track(() => over);
    return {
      interrupted: this.interrupted,
      unreadMs: Math.max(UNREAD_MS, this.grant.ttlMs),
      isHandedOver: () => !!this.#released,
      run: (step) => this.#inChain(step),
      check: () => this.#mustBeHeld(),
      release: async () => {
        this.#openStreams--;
        const wasHeld = await this.#endIfUnused();
        onOver();
        if (!wasHeld) throw this.loss;
      },
    };
  }

  #isHeld(): boolean {
    return !this.grant.lost.aborted && !this.#loss;
  }

  #grantFor(key: string): Grant | undefined {
    if (this.#grants) return this.#grants[this.#keys.indexOf(key)];
    return key === this.#firstKey ? this.grant : undefined;
  }

  #mustBeHeld(): void {
    if (!this.#isHeld()) throw this.loss;
    if (this.isReleased) throw aboutKey(this.#firstKey, alreadyReleased());
  }

  #lose(key: string, error: unknown): void {
    if (this.#loss || this.#ended) return;
    this.#loss = aboutKey(key, error) as LockError;
    this.interrupted.abort(this.#loss);
    for (const loan of this.#loans ?? []) loan.abort(error);
    if (!this.#grantFor(key)?.isLoan) this.#client.emit({ type: 'lost', key, error: this.#loss });
    this.#client.lifetime.checkIdle();
  }
}
