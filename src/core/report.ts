import { LISTED_WAITERS } from '../protocol/limits.ts';
import type { KeyReport } from '../protocol/messages.ts';
import { type KeyState, minHoldEndMs } from './key-state.ts';
import { spentWithin } from './spends.ts';

/** Who holds and who waits. Ids are secrets, so it shows none. */
export function report(state: KeyState, nowMs: number): KeyReport {
  const span = (fromMs: number, toMs: number) => Math.max(0, Math.round(toMs - fromMs));
  const holders = [...state.holders.values()].map((holder) => ({
    owner: holder.owner,
    fence: holder.fence,
    weight: holder.weight,
    limit: holder.limit,
    heldMs: span(holder.grantedAtMs, nowMs),
    expiresInMs: span(nowMs, Math.max(holder.ended ? 0 : holder.expiresAtMs, minHoldEndMs(holder))),
  }));
  const waiters: KeyReport['waiters'] = [];
  for (const { owner, mode, weight, limit, sinceMs } of state.waiters()) {
    waiters.push({ owner, mode, weight, ...(limit !== 1 && { limit }), waitedMs: span(sinceMs, nowMs) });
    if (waiters.length === LISTED_WAITERS) break;
  }
  const { once, cap, rate } = state.records ?? {};
  return {
    holders,
    waiting: state.waiting,
    waiters,
    ...(once && {
      once: {
        attempts: once.attempts,
        ...(once.success && { succeededAgoMs: span(once.success.atMs, nowMs) }),
        expiresInMs: span(nowMs, once.untilMs),
      },
    }),
    ...(cap && {
      cap: {
        limit: cap.limit,
        expiresInMs: cap.untilMs === null ? null : span(nowMs, cap.untilMs),
        reason: cap.reason,
      },
    }),
    ...(rate && { rate: { spent: spentWithin(rate, nowMs), perMs: rate.perMs } }),
  };
}
