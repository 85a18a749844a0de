/** What the board knows of a key, and when a key belongs on it. */
import type { KeyReport } from '../../protocol/messages.ts';

/** The default TTL. The key's alarm is due by then anyway, so noticing a long hold mostly costs no write. */
export const LONG_HELD_MS = 10_000;

export interface BusyKey {
  key: string;
  holding: number;
  waiting: number;
  /** Of the holder that has held longest. */
  owner: string | null;
  heldMs: number;
  /** Of the first waiter, or 0. */
  waitedMs: number;
  /** The key was asked and has not answered, so these figures are its last known. */
  stale?: true;
}

export interface BusyKeys {
  status: 'ok';
  keys: BusyKey[];
  /** The board has no room left, and may have dropped keys with shorter queues. */
  full: boolean;
}

/** Gives `null` for a key that is not busy. */
export function summarize(key: string, { holders, waiting, waiters }: KeyReport): BusyKey | null {
  const { owner = null, heldMs = 0 } = holders[0] ?? {};
  if (waiting === 0 && heldMs < LONG_HELD_MS) return null;
  return { key, holding: holders.length, waiting, owner, heldMs, waitedMs: waiters[0]?.waitedMs ?? 0 };
}

/** The longest queue first, then the longest hold. */
export function byUrgency(a: BusyKey, b: BusyKey): number {
  return b.waiting - a.waiting || b.heldMs - a.heldMs;
}
