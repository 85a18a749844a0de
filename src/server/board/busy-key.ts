/** What the board knows of a key, and when a key belongs on it. */
import type { Holder } from '../../core/key-state.ts';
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
  cap?: KeyReport['cap'];
  /** The key was asked and has not answered, so these figures are its last known. */
  stale?: true;
}

/** What decides a key's place in the list. */
export interface Rank {
  waiting: number;
  heldMs: number;
  cap?: unknown;
  /** Its leases have all ended, and only sit out their `minHoldMs`. */
  isResting?: boolean;
  /** Of the longest-held lease. Fences follow the clock, and unlike `heldMs` do not vary with a report's delay. */
  fence?: number;
}

/** What a key reports. */
export interface Summary extends BusyKey, Pick<Rank, 'isResting' | 'fence'> {
  /** What is left of the longest-held lease. The key may say nothing for that long. */
  expiresInMs?: number;
}

export interface BusyKeys {
  status: 'ok';
  keys: BusyKey[];
  /** Keys may be missing. The board has no room, or had none, or could not tell whether the owner has some key. */
  full: boolean;
}

/** Which of the busy keys to list. Each field is what a name must start with. */
export interface BusyKeysQuery {
  prefix: string;
  /** Of any holder or waiter. */
  owner?: string;
}

export function hasOwner(claims: { owner: string | null }[], start: string): boolean {
  return claims.some(({ owner }) => owner?.startsWith(start));
}

/** Returns `null` for a key that is not busy. */
export function summarize(key: string, { holders, waiting, waiters, cap }: KeyReport): Summary | null {
  const { owner = null, heldMs = 0, expiresInMs } = holders[0] ?? {};
  if (!cap && waiting === 0 && heldMs < LONG_HELD_MS) return null;
  const waitedMs = waiters[0]?.waitedMs ?? 0;
  return { key, holding: holders.length, waiting, owner, heldMs, waitedMs, expiresInMs, ...(cap && { cap }) };
}

/** A summary that also has all of the key's rank. A status report does not tell whether the key rests. */
export function summarizeForBoard(key: string, report: KeyReport, isResting?: boolean): Summary | null {
  const summary = summarize(key, report);
  return summary && { ...summary, fence: report.holders[0]?.fence, isResting };
}

/** Leaves out what only the board needs. */
export function listed({ expiresInMs, fence, isResting, ...busy }: Summary): BusyKey {
  return busy;
}

export function isResting(holders: Holder[]): boolean {
  return holders.length > 0 && holders.every(({ ended }) => ended);
}

/** The longest queue first, then capped keys, then the longest hold. Keys that rest come last. */
export function byUrgency(a: Rank, b: Rank): number {
  return (
    b.waiting - a.waiting ||
    Number(!a.cap) - Number(!b.cap) ||
    Number(!!a.isResting) - Number(!!b.isResting) ||
    (a.fence ?? Number.MAX_VALUE) - (b.fence ?? Number.MAX_VALUE) ||
    b.heldMs - a.heldMs
  );
}

/** Which keys a full list keeps. Capped keys come first, because a cap that nobody sees is never lifted. */
export function byRightToStay(a: Rank, b: Rank): number {
  return Number(!a.cap) - Number(!b.cap) || byUrgency(a, b);
}
