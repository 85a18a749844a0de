/** Keeps the books of a key's throttle: every spend by itself, where the code that it checks keeps only sums. */
import type { Spent, ThrottleRequest } from '../../../src/protocol/messages.ts';
import type { Timeline } from '../world/timeline.ts';
import { join, type Place, placeOf } from './line.ts';
import type { Replies, Turn } from './turn.ts';

interface Wait extends Place {
  request: ThrottleRequest;
  socket: string | undefined;
}

interface Spend {
  id: string;
  owner?: string;
  /** The time that the key named, which tells a repeat from a second charge. */
  namedMs?: number;
  endMs: number;
  cost: number;
  isOver?: boolean;
}

export class RateBook {
  readonly #timeline: Timeline;
  readonly #violate: (check: string, detail: string) => void;
  readonly #spends: Spend[] = [];
  readonly #settled = new Set<string>();
  #queue: Wait[] = [];

  constructor(timeline: Timeline, violate: (check: string, detail: string) => void) {
    this.#timeline = timeline;
    this.#violate = violate;
  }

  /** What an owner has been charged in all. */
  chargeOf(owner: string): number {
    return this.#spends.reduce((sum, spend) => sum + (spend.owner === owner ? spend.cost : 0), 0);
  }

  drop(isGone: (wait: Wait) => boolean): void {
    this.#queue = this.#queue.filter((wait) => !isGone(wait));
  }

  record({ input, nowMs }: Turn, replies: Replies, cap: number): void {
    for (const spend of this.#spends) spend.isOver ||= spend.endMs <= nowMs;
    const asked = input.type === 'request' ? input : undefined;
    const request = asked?.request;
    const reply = asked && replies.get(asked.from)?.message;
    const isSpent = ({ from }: Wait) => replies.get(from)?.message.status === 'spent';
    if (asked && request?.op === 'throttle') {
      const { from, socket } = asked;
      const earlier = this.#queue.find((wait) => wait.request.id === request.id);
      const told = earlier && replies.get(earlier.from)?.message;
      if (earlier && told?.status === 'timeout' && told.message.includes('took over'))
        Object.assign(earlier, { from, socket });
      else join(this.#queue, { request, socket, ...placeOf(from, nowMs, request) }, replies, isSpent);
    }
    const takenBack =
      request?.op === 'release' && request.unused && reply?.status === 'released' && request.id;
    const own = this.#spends.findLast((spend) => spend.id === takenBack);
    if (own) {
      this.#timeline.count('rate: taken back');
      own.cost = 0;
    }
    const settling = request?.op === 'settle' && !this.#settled.has(request.id) ? request : undefined;
    if (settling) {
      this.#settled.add(settling.id);
      const spend = this.#spends.find(({ id, namedMs }) => id === settling.id && namedMs === settling.atMs);
      if (spend) spend.cost = Math.min(spend.cost, settling.actual);
    }

    let passed: Wait | undefined;
    for (const wait of this.#queue) {
      const message = replies.get(wait.from)?.message;
      if (!message) passed ??= wait;
      if (message?.status !== 'spent') continue;
      if (this.#spends.some(({ id, namedMs }) => id === message.id && namedMs === message.atMs)) continue;
      if (passed) this.#violate('served in order', `${message.id} passed ${passed.request.id}`);
      this.#spend(wait.request, message, nowMs, cap, message.id === takenBack);
    }
    this.drop((wait) => replies.has(wait.from));
    // What was used beyond the estimate is a fact, which only later callers must allow for.
    if (settling && settling.actual > settling.cost)
      this.#spends.push({ id: '', endMs: nowMs + settling.perMs, cost: settling.actual - settling.cost });
  }

  #spend(request: ThrottleRequest, { atMs }: Spent, nowMs: number, cap: number, isTakenBack: boolean): void {
    const { id, owner, rate, perMs, cost = 1 } = request;
    this.#spends.push({ id, owner, namedMs: atMs, endMs: nowMs + perMs, cost: isTakenBack ? 0 : cost });
    const total = this.#spends.reduce((sum, spend) => sum + (spend.isOver ? 0 : spend.cost), 0);
    this.#timeline.count(`rate: spent${cap < rate ? ' under a cap' : ''}`);
    if (total > Math.min(rate, cap))
      this.#violate('within the rate', `${id} made it ${total} in ${perMs} ms, of ${Math.min(rate, cap)}`);
  }
}
