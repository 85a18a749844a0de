/**
 * One client's callers of one key. They wait here in order, and only the first asks the key. Its lease then
 * passes from caller to caller, each with the next fence, and is kept for a while when nobody is left.
 *
 * Once the key says that someone else wants it, the lease serves one last batch of the callers who were waiting
 * at that moment. The rest go to the back of the key's queue. So each keeping client ahead of a waiter costs it at most a
 * round trip, `MAX_BATCH_MS` and two holds. One that is frozen or dead costs it `keepMs`, or the TTL if a caller held the key.
 */

import type { LockError } from '../../protocol/lock-error.ts';
import type { ReleaseOptions, Terms } from '../../protocol/messages.ts';
import type { AcquisitionOwner } from '../acquisition.ts';
import type { Clock } from '../clock.ts';
import { waitRanOut } from '../errors.ts';
import type { Keeper } from '../key-client.ts';
import { type Done, type Grant, isOutage, type LockRequest, type WaitOptions } from '../locker.ts';
import { type Cancel, onAbort } from '../signal.ts';
import { takeGrant } from '../take-grant.ts';
import type { TimeSlices } from './event-loop.ts';
import { KeepBackOff, type KeptKeys } from './keep-policy.ts';
import { KeptGrant } from './kept-grant.ts';
import { LocalGrant } from './local-grant.ts';

const MAX_BATCH = 15;
const MAX_BATCH_MS = 50;
const WAS_HELD = Promise.resolve(true);

/** What the queues of one client have in common. */
interface Shared {
  slices: TimeSlices;
  keptKeys: KeptKeys;
}

interface LocalWaiter {
  request: LockRequest;
  wait: WaitOptions;
  resolve(outcome: Grant | Promise<Grant | Done>): void;
  reject(error: unknown): void;
  cancelTimer?: Cancel;
  unlisten?: Cancel;
}

export class LocalQueue implements Keeper {
  readonly #client: AcquisitionOwner;
  readonly #shared: Shared;
  readonly #clock: Clock;
  readonly #terms: Terms;
  readonly #keepMs: number;
  readonly #waiters = new Set<LocalWaiter>();
  readonly #backOff = new KeepBackOff();
  #lease: KeptGrant | undefined;
  #holder: LocalGrant | undefined;
  /** Whether the next step waits for the key's reply, or for the next time slice. */
  #isPaused = false;
  #lastBatch: { left: number; untilMs: number } | undefined;
  #leftAtMs = -Infinity;
  /** Whether the last call came so soon after a release that a kept lease would have served it. */
  #isHot = false;
  #cancelTick: Cancel | undefined;

  constructor(client: AcquisitionOwner, shared: Shared, keepMs: number, terms: Terms) {
    this.#client = client;
    this.#shared = shared;
    this.#clock = client.context.runtime.clock;
    this.#terms = terms;
    this.#keepMs = keepMs;
  }

  get isStale(): boolean {
    return this.#isFree && !this.#lease && this.#nowMs() - this.#leftAtMs > this.#keepMs;
  }

  get #isFree(): boolean {
    return !this.#holder && !this.#isPaused && this.#waiters.size === 0;
  }

  serves(keepMs: number, { ttlMs, owner }: Terms): boolean {
    return keepMs === this.#keepMs && ttlMs === this.#terms.ttlMs && owner === this.#terms.owner;
  }

  acquire(request: LockRequest, wait: WaitOptions): Promise<Grant | Done> {
    const nowMs = this.#nowMs();
    const isFree = this.#isFree;
    this.#isHot = !isFree || nowMs - this.#leftAtMs < this.#keepMs / 2;
    if (isFree && this.#canGrant(nowMs) && !this.#shared.slices.isOver(nowMs))
      return Promise.resolve(this.#grantNext(nowMs));
    // The key refuses this, and the round trip spares the event loop a caller that tries again at once.
    if (!isFree && nowMs >= wait.deadlineMs) return takeGrant(this.#client, request, wait);

    return new Promise((resolve, reject) => {
      const waiter: LocalWaiter = { request, wait, resolve, reject };
      this.#waiters.add(waiter);
      waiter.unlisten = onAbort(wait.signal, (reason) => this.#remove(waiter).reject(reason));
      if (isFree) return this.#advance();
      waiter.cancelTimer = this.#clock.after(wait.deadlineMs - nowMs, () => this.#timeOut(waiter, nowMs));
      wait.onWaiting?.();
    });
  }

  /** The holder has let go. */
  leave(lease: KeptGrant, options: ReleaseOptions | undefined): Promise<boolean> {
    if (lease !== this.#lease) return lease.release(options);
    const nowMs = this.#nowMs();
    this.#holder = undefined;
    this.#leftAtMs = nowMs;
    // Only the key can tell its waiters that the work is done.
    const mayStay = !options?.done && this.#canGrant(nowMs);
    const isNeeded = lease.isKept || this.#waiters.size > 0;
    if (mayStay && !isNeeded && this.#isWorthKeeping(lease)) return this.#keep(lease);
    const wasHeld = mayStay && isNeeded ? WAS_HELD : this.giveBack(options);
    this.#advance(nowMs);
    return wasHeld;
  }

  #recalled(lease: KeptGrant): void {
    if (lease !== this.#lease) return;
    const left = Math.min(MAX_BATCH, this.#waiters.size);
    this.#lastBatch ??= { left, untilMs: (lease.wantedAtMs as number) + MAX_BATCH_MS };
    if (this.#holder) lease.answerRecall();
    else this.#advance();
  }

  #lost(lease: KeptGrant, reason: unknown): void {
    if (lease !== this.#lease) return;
    const holder = this.#holder;
    this.#holder = undefined;
    // The key may hold the lease still. If a caller is using it, only that caller may release it.
    if (holder) this.#drop();
    else void this.giveBack();
    holder?.lose(reason as LockError, this.#keepMs);
    this.#advance();
  }

  giveBack(options?: ReleaseOptions): Promise<boolean> {
    const lease = this.#lease;
    if (!lease) return WAS_HELD;
    this.#drop();
    const released = this.#timed(lease.release(options));
    this.#client.context.finishFirst(released);
    return released;
  }

  giveBackIfIdle(): void {
    if (this.#isFree) void this.giveBack();
  }

  /** Takes the next step, unless a caller holds the lease or something is being waited for. */
  #advance(nowMs = this.#nowMs()): void {
    if (this.#holder || this.#isPaused) return;
    const canGrant = this.#canGrant(nowMs);
    if (this.#waiters.size === 0) {
      const lease = this.#lease;
      if (lease && !(canGrant && lease.isKept && lease.wantedAtMs === undefined)) void this.giveBack();
      return;
    }
    const first = this.#waiters.values().next().value as LocalWaiter;
    if (!canGrant) {
      void this.giveBack();
      void this.#ask(this.#remove(first));
    } else if (this.#shared.slices.isOver(nowMs)) {
      this.#isPaused = true;
      this.#shared.slices.next(() => this.#resume());
    } else this.#remove(first).resolve(this.#grantNext(nowMs));
  }

  #resume(): void {
    this.#isPaused = false;
    this.#advance();
  }

  #canGrant(nowMs: number): boolean {
    const batch = this.#lastBatch;
    return this.#lease?.isUsable(nowMs) === true && (!batch || (batch.left > 0 && nowMs < batch.untilMs));
  }

  #grantNext(nowMs: number): LocalGrant {
    const lease = this.#lease as KeptGrant;
    const holder = new LocalGrant(lease, this, lease.nextFence(nowMs), nowMs);
    this.#holder = holder;
    this.#backOff.used();
    this.#startTicking();
    if (this.#lastBatch) {
      this.#lastBatch.left--;
      lease.answerRecall();
    }
    return holder;
  }

  async #ask({ request, wait, resolve, reject }: LocalWaiter): Promise<void> {
    const keepMs = this.#keepMs;
    this.#isPaused = true;
    try {
      const taken = await takeGrant(this.#client, request, wait, {
        keepMs,
        make: (context, terms, held) => new KeptGrant(context, terms, held, keepMs),
      });
      resolve(this.#adopt(taken as KeptGrant));
    } catch (error) {
      reject(error);
      // Asking one after another, each would have to wait out the outage behind the others.
      if (isOutage(error, wait)) this.#sendAllToKey();
    }
    this.#resume();
  }

  #adopt(lease: KeptGrant): LocalGrant {
    const holder = new LocalGrant(lease, this, lease.fence, this.#nowMs());
    this.#lease = lease;
    this.#holder = holder;
    lease.onRecall = () => this.#recalled(lease);
    onAbort(lease.lost, (reason) => this.#lost(lease, reason));
    if (lease.wantedAtMs !== undefined) this.#recalled(lease);
    return holder;
  }

  #isWorthKeeping(lease: KeptGrant): boolean {
    return (
      this.#isHot &&
      lease.wantedAtMs === undefined &&
      !this.#backOff.skips() &&
      this.#shared.keptKeys.add(this, this.#keepMs)
    );
  }

  async #keep(lease: KeptGrant): Promise<boolean> {
    this.#isPaused = true;
    this.#backOff.kept();
    const wasHeld = await this.#timed(lease.keep());
    if (lease === this.#lease) {
      if (lease.isKept) this.#startTicking();
      else this.#drop();
    }
    this.#resume();
    return wasHeld;
  }

  #drop(): void {
    this.#lease = this.#lastBatch = undefined;
    this.#cancelTick?.();
    this.#cancelTick = undefined;
    this.#backOff.ended();
    this.#shared.keptKeys.delete(this);
  }

  /** One slow timer watches over any number of short holds. It finds the long ones, and a kept lease that has aged. */
  #startTicking(): void {
    this.#cancelTick ??= this.#clock.after(this.#keepMs / 8, this.#tick);
  }

  readonly #tick = (): void => {
    this.#cancelTick = undefined;
    if (this.#holder && this.#nowMs() - this.#holder.sinceMs >= this.#keepMs / 8) {
      this.#lease?.confirmHolder();
      return;
    }
    this.#advance();
    if (this.#lease) this.#startTicking();
  };

  #timeOut(waiter: LocalWaiter, sinceMs: number): void {
    // Without a holder here, only the key can say whether this is a busy lock or an outage.
    if (this.#holder) this.#remove(waiter).reject(waitRanOut(this.#nowMs() - sinceMs));
    else this.#sendToKey(waiter);
  }

  #sendToKey(waiter: LocalWaiter): void {
    this.#remove(waiter).resolve(takeGrant(this.#client, waiter.request, waiter.wait));
  }

  #sendAllToKey(): void {
    for (const waiter of this.#waiters) this.#sendToKey(waiter);
  }

  #remove(waiter: LocalWaiter): LocalWaiter {
    this.#waiters.delete(waiter);
    waiter.cancelTimer?.();
    waiter.unlisten?.();
    return waiter;
  }

  async #timed(release: Promise<boolean>): Promise<boolean> {
    const sentAtMs = this.#nowMs();
    const wasHeld = await release;
    this.#shared.keptKeys.roundTripMs = this.#nowMs() - sentAtMs;
    return wasHeld;
  }

  #nowMs(): number {
    return this.#clock.nowMs();
  }
}
