import type { Held, LossReason, Message, Ref } from '../protocol/messages.ts';
import { delegate, extendDelegation } from './delegation.ts';
import type { EndReason } from './ended-ids.ts';
import {
  type Address,
  type Claim,
  type Holder,
  isHolder,
  isRateClaim,
  type KeyState,
  minHoldEndMs,
  type Waiter,
} from './key-state.ts';
import { extendAttempt, noteGrant } from './once.ts';
import { endOfRecord, type Records } from './records.ts';
import { passedOver, timedOut } from './refusals.ts';
import { spend } from './throttle.ts';
import type { WaitQueue } from './wait-queue.ts';

/** All that a step knows of the outside. */
export interface World {
  nowMs: number;
  /** Whether a grant sent there would reach anyone. */
  isLive(to: Address): boolean;
  /** How many waits and leases one socket may carry. Default: any number. */
  maxIdsPerSocket?: number;
}

export interface Change<T> {
  kind: 'put' | 'drop';
  item: T;
}

export interface Send {
  socket: string | null;
  /** Absent on a notice, which answers no request. */
  ref?: Ref;
  message: Message;
}

/** What the shell must do after a step, in this order: store the changes, send, then wake the key in time. */
export interface Effects {
  holders: Change<Holder>[];
  waiters: Change<Waiter>[];
  /** Whether `state.records` must be stored, in the same write as the holders. */
  recordsChanged: boolean;
  sends: Send[];
  wakeAtMs: number | null;
  /** The leases that ended against their holders' will, for the log. */
  losses: { holder: Holder; reason: LossReason }[];
}

/** The moves that the rules are made of. Each changes the state and records its effects together. */
export class Turn {
  readonly state: KeyState;
  readonly world: World;
  readonly effects: Effects = {
    holders: [],
    waiters: [],
    recordsChanged: false,
    sends: [],
    wakeAtMs: null,
    losses: [],
  };

  constructor(state: KeyState, world: World) {
    this.state = state;
    this.world = world;
  }

  /** Ends what is overdue, then admits. Every path that frees capacity ends here. */
  settle(): void {
    const { state, world } = this;
    // A record that has ended needs no write: whoever reads it again finds it ended too.
    for (const [name, record] of state.records ? Object.entries(state.records) : [])
      if (endOfRecord(record) <= world.nowMs) this.#replace(name as keyof Records, undefined);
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

  /** Sets one of the key's records, or deletes it. */
  record<Name extends keyof Records>(name: Name, record: Records[Name]): void {
    this.effects.recordsChanged ||= !!(record ?? this.state.records?.[name]);
    this.#replace(name, record);
  }

  #replace<Name extends keyof Records>(name: Name, record: Records[Name]): void {
    const records = { ...this.state.records, [name]: record };
    if (!record) delete records[name];
    this.state.records = Object.keys(records).length > 0 ? records : undefined;
  }

  reply(to: Address, message: Message): void {
    this.effects.sends.push({ ...to, message });
  }

  grant(claim: Claim, to: Address): void {
    if (isRateClaim(claim)) spend(this, claim, to);
    else this.#lease(claim, to);
  }

  #lease({ id, owner, weight, limit, ttlMs, graceMs, minHoldMs, keepMs, once }: Claim, to: Address): void {
    const { nowMs } = this.world;
    // The clock keeps fences rising when the counter is lost, to idle clean-up or to a restored backup.
    const fence = Math.max(this.state.lastFence + 1, Math.floor(nowMs * 1000));
    const times = { ttlMs, graceMs, minHoldMs, grantedAtMs: nowMs, expiresAtMs: nowMs + ttlMs };
    const holder: Holder = { id, owner, weight, limit, fence, ...times, socket: to.socket, ended: null };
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
    this.reply(waiter.to, { status: 'queued', position: this.state.queueOf(waiter).positionOf(waiter.id) });
  }

  dequeue(waiter: Waiter): void {
    this.state.removeWaiter(waiter);
    this.effects.waiters.push({ kind: 'drop', item: waiter });
  }

  timeOut(waiter: Waiter): void {
    this.dequeue(waiter);
    this.reply(waiter.to, timedOut(this.state, waiter, this.world.nowMs, this.world.nowMs - waiter.sinceMs));
  }
}
