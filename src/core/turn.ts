import type { Held } from '../protocol/messages.ts';
import { delegate, extendDelegation } from './delegation.ts';
import type { EndReason } from './ended-ids.ts';
import {
  type Address,
  type Claim,
  type Holder,
  isHolder,
  isRateClaim,
  minHoldEndMs,
  type Waiter,
} from './key-state.ts';
import { type Change, Moves } from './moves.ts';
import { extendAttempt, noteGrant } from './once.ts';
import { noteOfCap, passedOver, timedOut } from './refusals.ts';
import { spend } from './throttle.ts';
import type { WaitQueue } from './wait-queue.ts';

/** The clock keeps fences rising when the counter is lost, to idle clean-up or to a restored backup. */
export function nextFence(lastFence: number, nowMs: number): number {
  return Math.max(lastFence + 1, Math.floor(nowMs * 1000));
}

/** One step's work on a key: what time brings, and how a lease or a wait begins and ends. */
export class Turn extends Moves {
  /** Ends what is overdue, then admits. Every path that frees capacity ends here. */
  expireAndAdmit(): void {
    const { state, world } = this;
    this.dropEndedRecords();
    for (let due = state.deadlines.first; due && due.atMs <= world.nowMs; due = state.deadlines.first) {
      const claim = due.item;
      if (!isHolder(claim)) this.timeOut(claim);
      else this.end(claim, 'expired');
    }
    this.#admit(state.queue);
    this.#admit(state.rateQueue);
  }

  /** A waiter that does not fit blocks those behind it; otherwise readers could starve a writer, and small costs a large one. */
  #admit(queue: WaitQueue<Waiter>): void {
    const { state, world } = this;
    for (let waiter = queue.first; waiter && state.fits(waiter, world.nowMs); waiter = queue.first) {
      this.dequeue(waiter);
      if (world.isLive(waiter.to)) this.grant(waiter, waiter.to);
      else this.reply(waiter.to, passedOver());
    }
  }

  grant(claim: Claim, to: Address): void {
    if (isRateClaim(claim)) spend(this, claim, to);
    else this.#lease(claim, to);
  }

  #lease({ id, owner, weight, limit, ttlMs, graceMs, minHoldMs, keepMs, once }: Claim, to: Address): void {
    const { nowMs } = this.world;
    const fence = nextFence(this.state.lastFence, nowMs);
    const holder: Holder = {
      id,
      owner,
      weight,
      limit,
      fence,
      ttlMs,
      graceMs,
      minHoldMs,
      grantedAtMs: nowMs,
      expiresAtMs: nowMs + ttlMs,
      socket: to.socket,
      ended: null,
    };
    this.state.lastFence = fence;
    if (keepMs && to.socket !== null) delegate(holder, keepMs);
    this.state.addHolder(holder);
    noteGrant(this, id, once);
    this.confirm(holder, 'locked', to);
  }

  /**
   * Tells a holder that it holds. This always comes with a write, even if nothing changed:
   * only a write proves that no newer instance has taken the key over.
   */
  confirm(holder: Holder, status: Held['status'], to: Address): void {
    if (to.socket !== null && to.socket !== holder.socket) this.state.update(holder, { socket: to.socket });
    this.store('put', holder);
    const { id, fence, ttlMs } = holder;
    const validForMs = Math.min(ttlMs, Math.round(holder.expiresAtMs - this.world.nowMs));
    // Only a socket can carry a recall, so only a socket is offered fences.
    const offer = to.socket !== null && extendDelegation(this.state, holder, this.world.nowMs);
    this.reply(to, { status, id, fence, ttlMs, validForMs, ...offer, ...extendAttempt(this, holder) });
  }

  /** Ends a lease. Its share is freed too, unless `minHoldMs` keeps it and `atOnce` is not set. */
  end(holder: Holder, reason: EndReason, atOnce = false): void {
    const { id, socket } = holder;
    this.state.endedIds.add(id, holder.ended ?? reason);
    if (reason === 'forced' || (reason === 'expired' && !holder.ended))
      this.effects.losses.push({ holder, reason });
    if (socket !== null && reason !== 'released') {
      this.effects.sends.push({ socket, message: { status: 'lost', id, reason } });
    }
    // The first test matters after the clock has stepped back to before the grant.
    if (holder.minHoldMs > 0 && minHoldEndMs(holder) > this.world.nowMs && !atOnce) {
      this.state.update(holder, { ended: reason, socket: null });
      this.store('put', holder);
    } else {
      this.state.removeHolder(holder);
      this.store('drop', holder);
    }
  }

  store(kind: Change<Holder>['kind'], holder: Holder): void {
    this.state.usedAtMs = this.world.nowMs;
    this.effects.holders.push({ kind, item: holder });
  }

  /** Records a waiter's new state and tells it where it stands. */
  announce(waiter: Waiter): void {
    this.effects.waiters.push({ kind: 'put', item: waiter });
    // A call with no socket takes one reply, which must be the last.
    if (waiter.to.socket === null) return;
    const position = this.state.queueOf(waiter).positionOf(waiter.id);
    this.reply(waiter.to, { status: 'queued', position, ...noteOfCap(this.state) });
  }

  timeOut(waiter: Waiter): void {
    this.dequeue(waiter);
    this.reply(waiter.to, timedOut(this.state, waiter, this.world.nowMs, this.world.nowMs - waiter.sinceMs));
  }
}
