/** The rules of `throttle`. A spend is no lease: it holds nothing, and time alone gives its capacity back. */
import type { SettleRequest } from '../protocol/messages.ts';
import type { Address, KeyState, RateClaim } from './key-state.ts';
import type { Moves } from './moves.ts';
import { readyAtMs, withRefund, withSettled, withSpend } from './spends.ts';

export function spend(turn: Moves, { id, weight: cost, perMs }: RateClaim, to: Address): void {
  turn.record('rate', withSpend(turn.state.records?.rate, { id, cost, perMs }, turn.world.nowMs));
  confirmSpend(turn, id, perMs, to);
}

/** Tells a caller that its cost is spent, if it lately was. Like a lease's confirmation, this comes with a write. */
export function confirmSpend(turn: Moves, id: string, perMs: number, to: Address): boolean {
  const spent = recentSpend(turn.state, id);
  // A caller that went ahead on a spend from before the window would be counted nowhere.
  if (!spent || spent[1] + perMs <= turn.world.nowMs) return false;
  turn.effects.recordsChanged = true;
  turn.reply(to, { status: 'spent', id, atMs: spent[1], cost: spent[2], perMs });
  return true;
}

/** Takes back a spend whose caller had given up. Returns whether there was one. */
export function takeBack(turn: Moves, id: string): boolean {
  const record = turn.state.records?.rate;
  const spent = recentSpend(turn.state, id);
  if (record && spent) turn.record('rate', withRefund(record, ...spent));
  return !!spent;
}

/** What was not used goes back to where it was spent. What was used beyond the estimate is spent now. */
export function settleSpend(turn: Moves, { id, atMs, cost, perMs, actual }: SettleRequest): void {
  const { state, world } = turn;
  const before = state.records?.rate;
  if (before?.settled?.includes(id) || state.endedIds.get(id) || state.find(id)) return;
  state.endedIds.add(id, 'released');
  const record = before && withRefund(before, id, atMs, Math.max(0, cost - actual));
  const after = actual > cost ? withSpend(record, { cost: actual - cost, perMs }, world.nowMs) : record;
  turn.record('rate', after && withSettled(after, id));
}

/** How long a caller would wait if it came now, behind all who are waiting, and nothing else changed. */
export function retryAfterMs(state: KeyState, { weight, limit, perMs }: RateClaim, nowMs: number): number {
  const rate = state.capped(limit);
  if (weight > rate) return Math.ceil((state.records?.cap?.untilMs ?? nowMs + perMs) - nowMs);
  const fullPeriods = Math.ceil((state.queuedCost + weight) / rate) - 1;
  const rest = state.queuedCost + weight - fullPeriods * rate;
  const firstMs = Math.max(0, readyAtMs(state.records?.rate, rest, rate, perMs) - nowMs);
  return Math.max(1, Math.ceil(firstMs + fullPeriods * perMs));
}

function recentSpend(state: KeyState, id: string): [id: string, atMs: number, cost: number] | undefined {
  return state.records?.rate?.recent.findLast(([each]) => each === id);
}
