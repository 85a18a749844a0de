import { KEEP_IDLE_KEY_MS, MAX_HOLDERS } from '../protocol/limits.ts';
import type { Ref, WaitMode } from '../protocol/messages.ts';
import { Deadlines } from './deadlines.ts';
import { EndedIds, type EndReason } from './ended-ids.ts';
import { endOfRecord, type Records } from './records.ts';
import { readyAtMs } from './spends.ts';
import { WaitQueue } from './wait-queue.ts';

/** Where a reply goes. A call with no socket, such as an HTTP request, takes one reply and no notices. */
export interface Address {
  socket: string | null;
  ref: Ref;
}

/** What a request asked for, with the defaults filled in. */
export interface Claim {
  id: string;
  owner: string | null;
  weight: number;
  /** `null` sets no limit. */
  limit: number | null;
  ttlMs: number;
  graceMs: number | null;
  minHoldMs: number;
  /** Present only if the client asked for it, and the lease can be kept. */
  keepMs?: number;
  headStartMs?: number;
  once?: OnceTerms;
  perMs?: number;
}

export interface OnceTerms {
  fingerprint: string | null;
  retainMs: number;
}

/** A throttle's claim. Its weight is its cost, and its limit is its rate. */
export type RateClaim = Claim & { limit: number; perMs: number };

export function isRateClaim<T extends Claim>(claim: T): claim is T & RateClaim {
  return claim.perMs !== undefined;
}

/** The fences that a client may use for grants of its own, under one lease. */
export interface Delegation {
  lastFence: number;
  keepMs: number;
  /** Whether the lease has been released with `keep`, so that perhaps no caller holds it. */
  isKept: boolean;
}

/** Plain data, which the shells store as it is: a change here is a change of the stored formats. */
export interface Holder extends Claim {
  fence: number;
  grantedAtMs: number;
  expiresAtMs: number;
  socket: string | null;
  /** Set once the lease is over, while `minHoldMs` still keeps its share taken. */
  ended: EndReason | null;
  /** While this is present, `fence` is only the last that the client has named. */
  delegation?: Delegation;
}

/** Plain data, stored as it is, like `Holder`. */
export interface Waiter extends Claim {
  mode: WaitMode;
  /** Rises with arrival, so that a queue can be rebuilt in order. */
  place: number;
  sinceMs: number;
  deadlineMs: number;
  to: Address;
}

export interface StoredKey {
  lastFence: number;
  /** When a holder last changed. */
  usedAtMs: number;
  holders: Iterable<Holder>;
  waiters: Iterable<Waiter>;
  records?: Records | undefined;
  /** Given by a host that remembers them for longer than it keeps a key's state. */
  endedIds?: Pick<EndedIds, 'get' | 'add'>;
}

export function isHolder(claim: Holder | Waiter): claim is Holder {
  return 'fence' in claim;
}

export function minHoldEndMs(holder: Holder): number {
  return holder.grantedAtMs + holder.minHoldMs;
}

/** One key's holders and waiters, with the indexes that keep each step within O(log n). It decides nothing. */
export class KeyState {
  lastFence: number;
  usedAtMs: number;
  nextPlace = 0;
  readonly holders = new Map<string, Holder>();
  readonly queue = new WaitQueue<Waiter>();
  /** The waiters that another's result may answer: those for `any` and for `once`. */
  readonly herd = new Set<Waiter>();
  /** A rate is no share of the key, so those who wait for it stand in nobody else's way. */
  readonly rateQueue = new WaitQueue<Waiter & RateClaim>();
  queuedCost = 0;
  /** It is replaced, never changed, so a shell may hold on to it. */
  records: Records | undefined;
  readonly deadlines = new Deadlines<Holder | Waiter>();
  readonly endedIds: Pick<EndedIds, 'get' | 'add'>;
  #heldWeight = 0;
  readonly #holdersByLimit = new Map<number, number>();
  /** A socket carries only a few claims. Each list is replaced, never changed. */
  readonly #bySocket = new Map<string, (Holder | Waiter)[]>();

  constructor({
    lastFence = 0,
    usedAtMs = 0,
    holders = [],
    waiters = [],
    records,
    endedIds,
  }: Partial<StoredKey> = {}) {
    this.records = records;
    this.endedIds = endedIds ?? new EndedIds();
    this.lastFence = lastFence;
    this.usedAtMs = usedAtMs;
    for (const holder of [...holders].sort((a, b) => a.fence - b.fence)) this.addHolder(holder);
    for (const waiter of [...waiters].sort((a, b) => a.place - b.place)) {
      if (!this.find(waiter.id)) this.addWaiter(waiter);
    }
  }

  /** When an idle key may be dropped whole: after its records, and long after the clock has passed its last fence. */
  get forgetAtMs(): number | null {
    const { recordsUntilMs } = this;
    if (this.holders.size > 0 || this.waiting > 0 || recordsUntilMs === Infinity) return null;
    return Math.max(
      Math.max(this.usedAtMs, Math.ceil(this.lastFence / 1000)) + KEEP_IDLE_KEY_MS,
      recordsUntilMs,
    );
  }

  /** Until when the records must be kept. It is `Infinity` under a cap with no end. */
  get recordsUntilMs(): number {
    return this.records ? Math.max(...Object.values(this.records).map(endOfRecord)) : 0;
  }

  /** When a step is next needed with no request: a lease or a wait ends, or time alone lets a waiter in. */
  get wakeAtMs(): number | null {
    const deadlineMs = this.deadlines.first?.atMs ?? null;
    if (!this.records || deadlineMs === null || this.waiting === 0) return deadlineMs;
    const { first } = this.rateQueue;
    return Math.min(
      deadlineMs,
      this.records.cap?.untilMs ?? Infinity,
      first ? this.readyAtMs(first) : Infinity,
    );
  }

  get waiting(): number {
    return this.queue.size + this.rateQueue.size;
  }

  /** Whether a keeper must give the key back. */
  get isWanted(): boolean {
    return this.queue.size > 0 || this.records?.cap?.limit === 0;
  }

  *waiters(): Generator<Waiter> {
    yield* this.queue;
    yield* this.rateQueue;
  }

  queueOf(claim: Claim): WaitQueue<Waiter> {
    return isRateClaim(claim) ? this.rateQueue : this.queue;
  }

  findWaiter(id: string): Waiter | undefined {
    return this.queue.get(id) ?? this.rateQueue.get(id);
  }

  /** The limit or the rate that is in force for a caller whose own is `limit`. */
  capped(limit: number | null): number {
    return Math.min(limit ?? Infinity, this.records?.cap?.limit ?? Infinity);
  }

  /** From when a throttle's claim may be spent. A pause stops even a cost of 0. */
  readyAtMs({ weight, limit, perMs }: RateClaim): number {
    const rate = this.capped(limit);
    return rate === 0 ? Infinity : readyAtMs(this.records?.rate, weight, rate, perMs);
  }

  /** The holder whose client makes grants of its own. It always holds the key alone. */
  get keeper(): Holder | undefined {
    const [holder] = this.holders.values();
    return holder?.delegation && holder;
  }

  find(id: string): Holder | Waiter | undefined {
    return this.holders.get(id) ?? this.findWaiter(id);
  }

  fits(claim: Claim, nowMs: number): boolean {
    if (isRateClaim(claim)) return this.readyAtMs(claim) <= nowMs;
    const { weight, limit } = claim;
    let smallest = this.capped(limit);
    for (const held of this.#holdersByLimit.keys()) smallest = Math.min(smallest, held);
    return this.holders.size < MAX_HOLDERS && this.#heldWeight + weight <= smallest;
  }

  hasSocket(socket: string | null): boolean {
    return this.#bySocket.has(socket as string);
  }

  onSocket(socket: string): readonly (Holder | Waiter)[] {
    return this.#bySocket.get(socket) ?? [];
  }

  addHolder(holder: Holder): void {
    this.holders.set(holder.id, holder);
    this.#weigh(holder, 1);
    this.#index(holder);
  }

  removeHolder(holder: Holder): void {
    this.holders.delete(holder.id);
    this.#weigh(holder, -1);
    this.#unindex(holder);
  }

  addWaiter(waiter: Waiter): void {
    this.queueOf(waiter).push(waiter);
    if (waiter.mode === 'rate') this.queuedCost += waiter.weight;
    else if (waiter.mode !== 'me') this.herd.add(waiter);
    this.nextPlace = waiter.place + 1;
    this.#index(waiter);
  }

  removeWaiter(waiter: Waiter): void {
    this.queueOf(waiter).delete(waiter.id);
    if (waiter.mode === 'rate') this.queuedCost -= waiter.weight;
    this.herd.delete(waiter);
    this.#unindex(waiter);
  }

  /** The only way to change a deadline or a socket, since both are indexed. */
  update<T extends Holder | Waiter>(claim: T, changes: Partial<T>): void {
    this.#unindex(claim);
    this.#index(Object.assign(claim, changes));
  }

  #weigh({ weight, limit }: Holder, sign: 1 | -1): void {
    this.#heldWeight += sign * weight;
    if (limit === null) return;
    const holders = (this.#holdersByLimit.get(limit) ?? 0) + sign;
    if (holders > 0) this.#holdersByLimit.set(limit, holders);
    else this.#holdersByLimit.delete(limit);
  }

  #index(claim: Holder | Waiter): void {
    this.deadlines.set(claim, deadlineOf(claim));
    const socket = socketOf(claim);
    if (socket !== null) this.#bySocket.set(socket, this.#bySocket.get(socket)?.concat(claim) ?? [claim]);
  }

  #unindex(claim: Holder | Waiter): void {
    this.deadlines.delete(claim);
    const socket = socketOf(claim);
    if (socket === null) return;
    const others = this.onSocket(socket).filter((each) => each !== claim);
    if (others.length > 0) this.#bySocket.set(socket, others);
    else this.#bySocket.delete(socket);
  }
}

export function deadlineOf(claim: Holder | Waiter): number {
  if (!isHolder(claim)) return claim.deadlineMs;
  return claim.ended ? minHoldEndMs(claim) : claim.expiresAtMs;
}

function socketOf(claim: Holder | Waiter): string | null {
  return isHolder(claim) ? claim.socket : claim.to.socket;
}
