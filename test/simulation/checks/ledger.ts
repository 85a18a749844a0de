/**
 * Keeps one key's books from nothing but what its object was told and what it answered, and holds each
 * answer against the guarantees. It shares no state and no rule with the code that it checks.
 */

import { superseded } from '../../../src/core/refusals.ts';
import type {
  AcquireRequest,
  Held,
  KeyRequest,
  Message,
  ReleaseRequest,
} from '../../../src/protocol/messages.ts';
import type { Timeline } from '../world/timeline.ts';
import { join, type Place, placeOf } from './line.ts';
import { OnceBook } from './once-book.ts';
import { exceedsLimit, type Portion, portionOf } from './portions.ts';
import { RateBook } from './rate-book.ts';
import { type Input, type Replies, repliesOf, type Turn } from './turn.ts';

export interface LedgerNews {
  granted(key: string): void;
  expired(key: string, id: string, ttlMs: number, fence: number): void;
  /** A lease was forced whose client may go on making grants with these fences until it hears. */
  forcedBlock(key: string, firstFence: number, lastFence: number): void;
  /** A lease ended in one of the two ways that its holder may hear of late. */
  cutShort(key: string, by: 'force' | 'grace'): void;
}

interface Wait extends Portion, Place {
  request: AcquireRequest;
  socket: string | undefined;
  deadlineMs: number;
}

interface Entry extends Portion {
  request: AcquireRequest;
  socket: string | undefined;
  fence: number;
  /** The fences that its client may use, which are more than one only with `keepMs`. */
  firstFence: number;
  lastFence: number;
  /** Whether its client may still make grants of its own. */
  isDelegated?: boolean;
  isKept?: boolean;
  /** Whether its client has been told that the key is wanted, or cannot be told. */
  isRecalled?: boolean;
  ttlMs: number;
  endMs: number;
  minHoldEndMs: number;
  /** Why it is over, while `minHoldMs` keeps its share. */
  over?: 'expired' | 'released';
}

const SILENT_AFTER_MS = 30_000;
const KEEPS_FENCE_MS = 300_000;

const NO_CAP = { limit: Infinity, untilMs: Infinity };

export class Ledger {
  readonly once: OnceBook;
  readonly rate: RateBook;
  readonly #timeline: Timeline;
  readonly #key: string;
  readonly #news: LedgerNews;
  #leases: Entry[] = [];
  #queue: Wait[] = [];
  #lastFence = 0;
  #heldAtMs = -Infinity;
  #nowMs = 0;
  #cap = NO_CAP;
  /** The turn that lowers a cap may first serve overdue waiters under the old one. */
  #widestCap = Infinity;

  constructor(timeline: Timeline, key: string, news: LedgerNews) {
    this.#timeline = timeline;
    this.#key = key;
    this.#news = news;
    this.once = new OnceBook(timeline, this.#violate.bind(this));
    this.rate = new RateBook(timeline, this.#violate.bind(this));
  }

  get holders(): number {
    return this.#leases.length;
  }

  get waiting(): number {
    return this.#queue.length;
  }

  holds(fence: number): boolean {
    return this.#leases.some((lease) => fence >= lease.firstFence && fence <= lease.lastFence && !lease.over);
  }

  restarted(): void {
    this.#drop(() => true);
    for (const lease of this.#leases) lease.isRecalled = true;
  }

  record(turn: Turn): void {
    const { input } = turn;
    if (input.type === 'opened' || input.type === 'parked') return;
    if (input.type === 'delay' && turn.outputs.length === 0) return;
    this.#nowMs = turn.nowMs;
    const replies = repliesOf(turn);
    if (input.type === 'hung-up') this.#drop((wait) => wait.from === input.from);
    if (input.type === 'closed') this.#closed(input.socket, turn.threw);
    if (turn.threw) {
      this.#drop((wait) => replies.has(wait.from));
      return;
    }
    if (this.#leases.length > 0) this.#heldAtMs = turn.nowMs;
    for (const lease of this.#leases) {
      if (turn.nowMs >= (lease.over ? lease.minHoldEndMs : lease.endMs)) this.#end(lease, 'expired');
    }

    const asked = input.type === 'request' ? input : undefined;
    const reply = asked && replies.get(asked.from)?.message;
    if (reply?.status === 'invalid') this.#violate('no crash', `refused a request: ${reply.message}`);
    this.#followCap(asked?.request);
    this.rate.record(turn, replies, this.#widestCap);
    this.once.record(turn, replies, (id) => this.#leases.some((lease) => lease.request.id === id));
    if (asked) this.#enqueue(asked, replies);
    const lastFence = this.#lastFence;
    const endIfNamed = this.#ender(asked?.request, reply);
    for (const lease of this.#leases) endIfNamed(lease);
    this.#serve(turn, replies, endIfNamed);
    if (asked?.request.op === 'renew') this.#renewed(asked.request, asked.socket, reply);
    if (asked?.request.op === 'release' && reply?.status === 'renewed')
      this.#kept(asked.request, asked.socket, reply);
    this.#checkRecalled(turn);
    this.#checkRest(turn);
    if (this.#lastFence !== lastFence) this.#news.granted(this.#key);
  }

  #drop(isGone: (wait: Pick<Wait, 'from' | 'socket'>) => boolean): void {
    this.#queue = this.#queue.filter((wait) => !isGone(wait));
    this.rate.drop(isGone);
  }

  #followCap(request: KeyRequest | undefined): void {
    if (this.#cap.untilMs <= this.#nowMs) this.#cap = NO_CAP;
    const before = this.#cap.limit;
    if (request?.op === 'set-limit') {
      const { limit, forMs = Infinity } = request;
      this.#cap = limit === null ? NO_CAP : { limit, untilMs: this.#nowMs + forMs };
    }
    this.#widestCap = Math.max(before, this.#cap.limit);
  }

  #closed(socket: string, threw = false): void {
    this.#drop((wait) => wait.socket === socket);
    for (const lease of this.#leases) {
      if (lease.socket === socket) lease.isRecalled = true;
      const graceEndMs = this.#nowMs + (lease.request.graceMs ?? Infinity);
      if (threw || lease.socket !== socket || lease.over || graceEndMs >= lease.endMs) continue;
      lease.endMs = graceEndMs;
      this.#timeline.count('key: grace began');
      this.#news.cutShort(this.#key, 'grace');
    }
  }

  #enqueue({ request, from, socket }: Input & { type: 'request' }, replies: Replies): void {
    if (request.op !== 'acquire-for-me' && request.op !== 'acquire-for-any' && request.op !== 'acquire-once')
      return;
    const address = { from, socket, deadlineMs: this.#nowMs + (request.waitMs ?? 30_000) };
    const earlier = this.#queue.find((wait) => wait.request.id === request.id);
    const told = earlier && replies.get(earlier.from)?.message;
    if (earlier && told?.status === 'timeout' && told.message === superseded().message) {
      this.#timeline.count('key: wait taken over');
      Object.assign(earlier, address);
      return;
    }
    const fenceAt = (to: string) => (replies.get(to)?.message as Held | undefined)?.fence ?? Infinity;
    const wait = { request, ...portionOf(request), ...address, ...placeOf(from, this.#nowMs, request) };
    join(this.#queue, wait, replies, (other) => fenceAt(other.from) < fenceAt(from));
    if (this.#queue.at(-1) !== wait) this.#timeline.count('key: passed by a head start');
  }

  /** An overdue waiter may be granted first, in the same turn, and then the request ends that lease too. */
  #ender(request: KeyRequest | undefined, reply: Message | undefined): (lease: Entry) => void {
    let toForce = (reply?.status === 'released' && reply.count) || 0;
    return (lease) => {
      if (request?.op === 'release' && request.id === lease.request.id) {
        if (reply?.status === 'renewed') return;
        if (!lease.over) this.#end(lease, 'released', request.unused);
        else if (lease.over === 'expired' && request.unused) this.#end(lease, 'expired', true);
      } else if (request?.op === 'force-release' && (request.fence ?? lease.fence) === lease.fence) {
        if (toForce-- <= 0) return;
        this.#timeline.count('key: forced');
        this.#news.cutShort(this.#key, 'force');
        this.#news.forcedBlock(this.#key, lease.firstFence + 1, lease.lastFence);
        this.#end(lease, 'released', true);
      }
    };
  }

  #end(lease: Entry, why: 'expired' | 'released', atOnce = false): void {
    if (!lease.over) this.#timeline.count(`key: ${why}`);
    if (!lease.over && why === 'expired')
      this.#news.expired(this.#key, lease.request.id, lease.ttlMs, lease.fence);
    lease.over ??= why;
    if (!atOnce && lease.minHoldEndMs > this.#nowMs) this.#timeline.count('key: kept by minHoldMs');
    else this.#leases = this.#leases.filter((each) => each !== lease);
  }

  #serve({ input }: Turn, replies: Replies, endIfNamed: (lease: Entry) => void): void {
    const asked = input.type === 'request' ? input : undefined;
    const isDone = asked?.request.op === 'release' && asked.request.done;
    const staying: Wait[] = [];
    for (const wait of this.#queue) {
      const { message, silentMs = 0 } = replies.get(wait.from) ?? {};
      const { id } = wait.request;
      if (!message) staying.push(wait);
      else if (message.status === 'locked') {
        const known = this.#leases.find((lease) => lease.request.id === id);
        if (known) this.#confirmed(known, message, wait.socket);
        else if (staying[0]) this.#violate('served in order', `${id} passed ${staying[0].request.id}`);
        else endIfNamed(this.#admit(wait, message));
      } else if (wait.request.op === 'acquire-once' && ['done', 'mismatch'].includes(message.status)) {
        this.once.answered(wait.request, message);
      } else if (message.status === 'done') {
        if (!isDone || wait.request.op !== 'acquire-for-any') this.#violate('done means done', `told ${id}`);
      } else if (message.status === 'timeout' && silentMs >= SILENT_AFTER_MS) {
        this.#timeline.count('key: silent waiter dropped');
      } else if (message.status === 'timeout' && this.#nowMs < wait.deadlineMs) {
        this.#violate('served in order', `${id} was timed out ${wait.deadlineMs - this.#nowMs} ms early`);
      } else if (message.status !== 'not_held' && wait.from === asked?.from && staying.length === 0) {
        if (this.#fits(wait)) this.#violate('no idle capacity', `${id} fits, but got ${message.status}`);
      }
    }
    this.#queue = staying;
  }

  #admit(wait: Wait, held: Held): Entry {
    const { id, ttlMs = 10_000, minHoldMs } = wait.request;
    if (!this.#fits(wait, Infinity)) {
      const holders = this.#leases.map((lease) => lease.request.id).join(', ');
      this.#violate('within the limit', `${id} was granted beside ${holders}`);
    }
    if (!this.#fits(wait, this.#widestCap))
      this.#violate('within the cap', `${id} passed ${this.#widestCap}`);
    if (this.#cap !== NO_CAP) this.#timeline.count('key: admitted under a cap');
    if (wait.request.op === 'acquire-once') this.once.granted(wait.request);
    if (!(held.fence > this.#lastFence && Number.isSafeInteger(held.fence))) {
      this.#violate('fences rise', `${held.fence} came after ${this.#lastFence}`);
    }
    const minHoldEndMs = minHoldMs ? this.#nowMs + minHoldMs : -Infinity;
    const lease = {
      ...wait,
      fence: held.fence,
      firstFence: held.fence,
      lastFence: held.fence,
      ttlMs,
      endMs: this.#nowMs + ttlMs,
      minHoldEndMs,
    };
    this.#timeline.count('key: granted');
    this.#lastFence = held.fence;
    this.#heldAtMs = this.#nowMs;
    this.#leases.push(lease);
    this.#confirmed(lease, held, wait.socket);
    return lease;
  }

  #renewed(
    request: KeyRequest & { op: 'renew' },
    socket: string | undefined,
    reply: Message | undefined,
  ): void {
    const lease = this.#leases.find((each) => each.request.id === request.id && !each.over);
    if (reply?.status !== 'renewed') {
      if (lease) this.#violate('a lease lasts its TTL', `${request.id} holds, but got ${reply?.status}`);
    } else if (!lease) this.#violate('a lease never comes back', `${request.id} was renewed after its end`);
    else {
      lease.ttlMs = request.ttlMs ?? lease.ttlMs;
      const keepMs = request.keep && lease.isDelegated ? lease.request.keepMs : undefined;
      lease.endMs = Math.max(lease.endMs, this.#nowMs + (request.forMs ?? keepMs ?? lease.ttlMs));
      if (lease.isDelegated) lease.fence = Math.max(lease.fence, request.fence ?? 0);
      lease.isKept &&= request.keep;
      lease.isDelegated &&= !request.stop;
      lease.isRecalled ||= !socket;
      lease.socket = socket;
      this.#confirmed(lease, reply, socket);
    }
  }

  /** A release was answered with `renewed`. */
  #kept(request: ReleaseRequest, socket: string | undefined, held: Held): void {
    const lease = this.#leases.find((each) => each.request.id === request.id && !each.over);
    if (!lease?.isDelegated || !request.keep) {
      this.#violate('a lease never comes back', `${request.id} outlived its release`);
      return;
    }
    const { fence = lease.fence } = request;
    if (!lease.isKept && fence >= lease.fence) {
      if (this.#queue.length > 0) this.#violate('a keeper gives way', `${request.id} was kept from a waiter`);
      this.#timeline.count('key: kept');
      Object.assign(lease, { fence, isKept: true, endMs: this.#nowMs + (lease.request.keepMs as number) });
    }
    this.#confirmed(lease, held, socket);
  }

  #checkRecalled({ outputs }: Turn): void {
    const lease = this.#leases.find((each) => each.isDelegated);
    if (!lease) return;
    lease.isRecalled ||= outputs.some(({ message }) => message.status === 'recall' || 'wanted' in message);
    if (this.#queue.length > 0 && !lease.isRecalled)
      this.#violate('a keeper gives way', `${lease.request.id} was not told that it is wanted`);
  }

  #confirmed(lease: Entry, held: Held, socket: string | undefined): void {
    if (held.lastFence !== undefined) {
      if (!lease.request.keepMs)
        this.#violate('fences rise', `${held.id} got fences that it did not ask for`);
      lease.isDelegated = true;
      lease.lastFence = Math.max(lease.lastFence, held.lastFence);
      this.#lastFence = Math.max(this.#lastFence, held.lastFence);
    }
    lease.socket = socket ?? lease.socket;
    if (lease.over || held.fence !== lease.fence || this.#nowMs + held.validForMs > lease.endMs) {
      this.#violate('a lease never comes back', `${held.id} was promised more than it has`);
    }
  }

  /** What must be true whenever the object goes back to sleep. */
  #checkRest({ nowMs, alarmAtMs, erased }: Turn): void {
    if (erased && nowMs - this.#heldAtMs < KEEPS_FENCE_MS)
      this.#violate('fences rise', 'was erased too soon');
    const [first] = this.#queue;
    if (!first) return;
    if (this.#fits(first)) this.#violate('no idle capacity', `${first.request.id} fits, but still waits`);
    if (this.#fits(first, Infinity)) this.#timeline.count('key: held back by a cap');
    const dueAtMs = Math.min(
      this.#cap.untilMs,
      ...this.#queue.map((wait) => wait.deadlineMs),
      ...this.#leases.map((lease) => (lease.over ? lease.minHoldEndMs : lease.endMs)),
    );
    if (dueAtMs <= nowMs) this.#violate('waits end in time', 'a waiter is past its deadline');
    if ((alarmAtMs ?? Infinity) > dueAtMs) {
      this.#violate('no idle capacity', `something is due in ${dueAtMs - nowMs} ms, with no alarm by then`);
    }
  }

  #fits(wait: Wait, cap = this.#cap.limit): boolean {
    return !exceedsLimit([wait, ...this.#leases, { weight: 0, limit: cap }]);
  }

  #violate(check: string, detail: string): void {
    this.#timeline.violate(check, `key ${this.#key}: ${detail}`);
  }
}
