/** What the board knows of a key, and when a key belongs on it. */
import type { KeyReport } from '../../protocol/messages.ts';

/** The default TTL. The key's alarm is due by then anyway, so noticing a long hold mostly costs no write. */
export const LONG_HELD_MS = 10_000;

/** How soon a report that failed is sent again, and how soon one that the board may have dropped is. */
export const REPEAT_MS = 30_000;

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

/** What a key reports. */
export interface Summary extends BusyKey {
  /** What is left of the longest-held lease. The key may say nothing for that long. */
  expiresInMs?: number;
}

export interface BusyKeys {
  status: 'ok';
  keys: BusyKey[];
  /** The board has no room left, or had none for a key that may still be busy. */
  full: boolean;
}

/** Returns `null` for a key that is not busy. */
export function summarize(key: string, { holders, waiting, waiters }: KeyReport): Summary | null {
  const { owner = null, heldMs = 0, expiresInMs } = holders[0] ?? {};
  if (waiting === 0 && heldMs < LONG_HELD_MS) return null;
  const waitedMs = waiters[0]?.waitedMs ?? 0;
  return { key, holding: holders.length, waiting, owner, heldMs, waitedMs, expiresInMs };
}

/** The longest queue first, then the longest hold. */
export function byUrgency(a: BusyKey, b: BusyKey): number {
  return b.waiting - a.waiting || b.heldMs - a.heldMs;
}
