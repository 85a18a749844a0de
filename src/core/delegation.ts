/**
 * A client that asks for `keepMs` gets a block of fences with its lease, and counts through it as it passes the
 * lease from caller to caller. The block is stored with each confirmation, so the key's next grant is above it.
 *
 * This is the wire of the SDK's `keepMs`. It works on sockets only, and a client that does not ask sees none of it.
 * - `acquire-for-me`: `keepMs`, 200 to 1,000: Asks for a block of fences. It is ignored with `limit` over 1,
 *   `shared`, `minHoldMs`, `graceMs`, `maxQueue` or `headStartMs`.
 * - `release`: `keep: true`, `fence`: Cuts the lease to `keepMs` and answers `renewed`, or ends it if anyone waits.
 *   Not with `done` or `unused`.
 * - `renew`: `keep: true`, `fence`: Renews for `keepMs`. Without `keep`, the lease has its full TTL again, and is no
 *   longer kept.
 * - `renew`: `stop: true`, `fence`: Gives up the rest of the block.
 * - `locked`, `renewed`: `lastFence`: You may grant the lease to your own callers, one at a time, with rising fences
 *   up to this.
 * - `locked`, `renewed`: `kept: true`, `wanted: true`: The lease is kept; someone is waiting.
 *
 * `fence` is always the last one that you used. A block ends 100 ms ahead of the service's clock, and each renewal
 * moves it on.
 * - Answer a `recall` at once: release if no caller holds, or else renew without `keep`, and with `stop` if it had
 *   `stop`. Then, as after `wanted`, give way.
 * - Others wait for that answer, for 250 ms at most: a status call, a forced release, and an acquire that finds the
 *   key kept and has `maxQueue: 0` or a `waitMs` under 250. Any other acquire joins the queue. Without an answer, a
 *   forced release by fence matches any fence in the block from the last that you named.
 * - A keep takes back time. Make no grant until it is answered, and count validity from its reply alone. One that
 *   names an older fence than the key knows, or finds the lease kept, changes nothing.
 * - Make no more grants after a reply without `lastFence`, after the socket closes, or after `keepMs` with no reply.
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
    ...(state.isWanted && { wanted: true }),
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
