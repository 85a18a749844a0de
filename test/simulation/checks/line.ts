import type { Replies } from './turn.ts';

export interface Place {
  from: string;
  /** When it came, less its head start. */
  rankMs: number;
  hasHeadStart: boolean;
}

export function placeOf(from: string, nowMs: number, { headStartMs = 0 }: { headStartMs?: number }): Place {
  return { from, rankMs: nowMs - headStartMs, hasHeadStart: headStartMs > 0 };
}

/**
 * Puts a newcomer where it must be served. This is the bound on waits: nobody is passed by a caller who came later by
 * more than that caller's head start. `wasServedFirst` picks out the overdue waiters that its own turn served before it.
 */
export function join<T extends Place>(
  queue: T[],
  newcomer: T,
  replies: Replies,
  wasServedFirst: (waiter: T) => boolean,
): void {
  const staysAhead = (waiter: T) =>
    !newcomer.hasHeadStart || waiter.rankMs <= newcomer.rankMs || wasServedFirst(waiter);
  const first = queue.find((waiter) => !replies.has(waiter.from));
  // After the clock has stepped back, ranks need not rise along the queue. Whoever outranks its head may be served at once.
  const isAtHead = replies.has(newcomer.from) && first && !staysAhead(first);
  queue.splice(queue.findLastIndex(isAtHead ? wasServedFirst : staysAhead) + 1, 0, newcomer);
}
