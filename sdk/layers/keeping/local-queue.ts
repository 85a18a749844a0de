/**
 * One client's callers of one key. They wait here in order, and only the first asks the key. Its lease then
 * passes from caller to caller, each with the next fence, and is kept for a while when nobody is left.
 *
 * Once the key says that someone else wants it, the lease serves one last batch of the callers who were waiting
 * at that moment. The rest go to the back of the key's queue.
 */

import { waitRanOut } from '../../../src/leasing/errors.ts';
import {
  type Done,
  type Grant,
  isOutage,
  type Locker,
  type LockRequest,
  type WaitOptions,
} from '../../../src/leasing/locker.ts';
import type { RenewingGrant } from '../../../src/leasing/renewing-grant.ts';
import { type Cancel, onAbort, type Runtime } from '../../../src/leasing/runtime.ts';
import type { TappedRequest } from '../../../src/leasing/transport-locker.ts';
import type { LockError } from '../../../src/protocol/lock-error.ts';
import type { ReleaseOptions } from '../../../src/protocol/messages.ts';
import type { TimeSlices } from './event-loop.ts';
import { KeepBackOff, type KeptKeys } from './keep-policy.ts';
import { KeepingChannel } from './keeping-channel.ts';
import { LocalGrant } from './local-grant.ts';
import { type Granted, type LeaseListener, SharedLease } from './shared-lease.ts';

const MAX_BATCH = 15;
const MAX_BATCH_MS = 50;
const WAS_HELD = Promise.resolve(true);

/** What the queues of one client have in common. */
export interface Keeping {
  inner: Locker;
  runtime: Runtime;
  slices: TimeSlices;
  keptKeys: KeptKeys;
  /** The releases that are under way. */
  releases: Set<Promise<boolean>>;
  /** The service has shown that it cannot keep leases. */
  refused(): void;
}

interface Waiter {
  request: LockRequest;
  wait: WaitOptions;
  resolve(outcome: Grant | Promise<Grant | Done>): void;
  reject(error: unknown): void;
  cancelTimer?: Cancel;
  unlisten?: Cancel;
}

export class LocalQueue implements LeaseListener {
  readonly #client: Keeping;
  readonly #keepMs: number;
  readonly #waiters = new Set<Waiter>();
  readonly #backOff = new KeepBackOff();
  #lease: SharedLease | undefined;
  #holder: LocalGrant | undefined;
  /** Whether the next step waits for the key's reply, or for the next time slice. */
  #isPaused = false;
  #lastBatch: { left: number; untilMs: number } | undefined;
  #leftAtMs = -Infinity;
  /** Whether the last call came so soon after a release that a kept lease would have served it. */
  #isHot = false;
  #cancelTick: Cancel | undefined;

  constructor(client: Keeping, keepMs: number) {
    this.#client = client;
    this.#keepMs = keepMs;
  }

  /** Whether it has nothing to remember. */
  get isStale(): boolean {
    return this.#isFree && !this.#lease && this.#nowMs() - this.#leftAtMs > this.#keepMs;
  }

  get #isFree(): boolean {
    return !this.#holder && !this.#isPaused && this.#waiters.size === 0;
  }

  acquire(request: LockRequest, wait: WaitOptions): Promise<Grant | Done> {
    const nowMs = this.#nowMs();
    const isFree = this.#isFree;
    this.#isHot = !isFree || nowMs - this.#leftAtMs < this.#keepMs / 2;
    if (isFree && this.#canGrant(nowMs) && !this.#client.slices.isOver(nowMs))
      return Promise.resolve(this.#grantNext(nowMs));
    // The key refuses this, and the round trip spares the event loop a caller that tries again at once.
    if (!isFree && nowMs >= wait.deadlineMs) return this.#client.inner.acquire(request, wait);

    return new Promise((resolve, reject) => {
      const waiter: Waiter = { request, wait, resolve, reject };
      this.#waiters.add(waiter);
      waiter.unlisten = onAbort(wait.signal, (reason) => this.#remove(waiter).reject(reason));
      if (isFree) return this.#advance();
      const { clock } = this.#client.runtime;
      waiter.cancelTimer = clock.after(wait.deadlineMs - nowMs, () => this.#timeOut(waiter, nowMs));
      wait.onWaiting?.();
    });
  }

  /** The holder has let go. */
  leave(lease: SharedLease, options: ReleaseOptions | undefined): Promise<boolean> {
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

  recalled(lease: SharedLease): void {
    if (lease !== this.#lease) return;
    const left = Math.min(MAX_BATCH, this.#waiters.size);
    this.#lastBatch ??= { left, untilMs: lease.wantedAtMs + MAX_BATCH_MS };
    if (this.#holder) lease.answerRecall();
    else this.#advance();
  }

  lost(lease: SharedLease, reason: unknown): void {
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
    const { releases, runtime } = this.#client;
    this.#drop();
    const released = this.#timed(lease.release(options)).finally(() => releases.delete(released));
    releases.add(released);
    runtime.keepAlive(released);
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
      if (lease && !(canGrant && lease.isKept && !lease.isWanted)) void this.giveBack();
      return;
    }
    const first = this.#waiters.values().next().value as Waiter;
    if (!canGrant) {
      void this.giveBack();
      void this.#ask(this.#remove(first));
    } else if (this.#client.slices.isOver(nowMs)) {
      this.#isPaused = true;
      this.#client.slices.next(() => this.#resume());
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
    const lease = this.#lease as SharedLease;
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

  async #ask({ request, wait, resolve, reject }: Waiter): Promise<void> {
    const { inner, runtime } = this.#client;
    let tapped!: Omit<Granted, 'grant'>;
    const tap: TappedRequest['tap'] = (opened, context) => {
      tapped = { channel: new KeepingChannel(opened, this.#keepMs, runtime.clock), context };
      return tapped.channel;
    };
    this.#isPaused = true;
    try {
      const grant = (await inner.acquire({ ...request, tap } as TappedRequest, wait)) as RenewingGrant;
      if (tapped.channel.isRefused) {
        this.#client.refused();
        this.#sendAllToKey();
      }
      resolve(this.#adopt({ ...tapped, grant }));
    } catch (error) {
      reject(error);
      // Asking one after another, each would have to wait out the outage behind the others.
      if (isOutage(error, wait)) this.#sendAllToKey();
    }
    this.#resume();
  }

  #adopt(granted: Granted): LocalGrant {
    const lease = new SharedLease(granted, this.#keepMs, this);
    const holder = new LocalGrant(lease, this, granted.grant.fence, this.#nowMs());
    this.#lease = lease;
    this.#holder = holder;
    lease.start();
    if (lease.isWanted) this.recalled(lease);
    return holder;
  }

  #isWorthKeeping(lease: SharedLease): boolean {
    return (
      this.#isHot &&
      !lease.isWanted &&
      !this.#backOff.skips() &&
      this.#client.keptKeys.add(this, this.#keepMs)
    );
  }

  async #keep(lease: SharedLease): Promise<boolean> {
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
    this.#client.keptKeys.delete(this);
  }

  /** One slow timer watches over any number of short holds. It finds the long ones, and a kept lease that has aged. */
  #startTicking(): void {
    this.#cancelTick ??= this.#client.runtime.clock.after(this.#keepMs / 8, this.#tick);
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

  #timeOut(waiter: Waiter, sinceMs: number): void {
    // Without a holder here, only the key can say whether this is a busy lock or an outage.
    if (this.#holder) this.#remove(waiter).reject(waitRanOut(this.#nowMs() - sinceMs));
    else this.#sendToKey(waiter);
  }

  #sendToKey(waiter: Waiter): void {
    this.#remove(waiter).resolve(this.#client.inner.acquire(waiter.request, waiter.wait));
  }

  #sendAllToKey(): void {
    for (const waiter of this.#waiters) this.#sendToKey(waiter);
  }

  #remove(waiter: Waiter): Waiter {
    this.#waiters.delete(waiter);
    waiter.cancelTimer?.();
    waiter.unlisten?.();
    return waiter;
  }

  async #timed(release: Promise<boolean>): Promise<boolean> {
    const sentAtMs = this.#nowMs();
    const wasHeld = await release;
    this.#client.keptKeys.roundTripMs = this.#nowMs() - sentAtMs;
    return wasHeld;
  }

  #nowMs(): number {
    return this.#client.runtime.clock.nowMs();
  }
}
