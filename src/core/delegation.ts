/**
 * A client that asks for `keepMs` gets a block of fences with its lease, and counts through it as it passes the
 * lease from caller to caller. The block is stored with each confirmation, so the key's next grant is above it.
 */
import type { Held } from '../protocol/messages.ts';
import type { Holder, KeyState } from './key-state.ts';

/** A fence is a time in microseconds, so a block ends 100 ms ahead of the clock. */
const BLOCK_LEAD = 100_000;
/** Even if the clock is behind the key's last fence, a block has room for one batch of callers. */
const SMALLEST_BLOCK = 16;

export function delegate(holder: Holder, keepMs: number): void {
  const lastFence = holder.fence + SMALLEST_BLOCK;
  holder.delegation = { lastFence, keepMs: Math.min(keepMs, holder.ttlMs), isKept: false };
}

/** Moves the end of the holder's block on, if it has one, and returns what the reply says about it. */
export function extendDelegation(
  state: KeyState,
  { delegation }: Holder,
  nowMs: number,
): Pick<Held, 'lastFence' | 'kept' | 'wanted'> | undefined {
  if (!delegation) return undefined;
  // It follows the clock and not the last block, so that blocks never add up to a long lead over the clock.
  delegation.lastFence = Math.max(delegation.lastFence, Math.floor(nowMs * 1000) + BLOCK_LEAD);
  state.lastFence = delegation.lastFence;
  return {
    lastFence: delegation.lastFence,
    ...(delegation.isKept && { kept: true }),
    ...(state.queue.size > 0 && { wanted: true }),
  };
}

/** Whether the holder has this fence, or its client may have moved on to it without saying so yet. */
export function mayHaveFence(holder: Holder, fence: number): boolean {
  return fence >= holder.fence && fence <= (holder.delegation?.lastFence ?? holder.fence);
}

/** Records that the client has granted the lease to a later caller. */
export function noteFence(holder: Holder, fence: number | undefined, nowMs: number): void {
  if (fence === undefined || fence === holder.fence || !mayHaveFence(holder, fence)) return;
  holder.fence = fence;
  holder.grantedAtMs = nowMs;
}
