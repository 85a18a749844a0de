/**
 * What a key remembers beyond its holders and waiters. It is plain JSON, which the shells store as it is: a change
 * here is a change of the stored formats. Each record ends by the clock alone, so a store may delete it unasked.
 */
import type { Json } from '../protocol/messages.ts';

export interface OnceRecord {
  attempts: number;
  fingerprint: string | null;
  /** The latest attempt, for as long as nobody else has taken the key. Only it can store a success. */
  id: string | null;
  retainMs: number;
  untilMs: number;
  success?: { atMs: number; value?: Json; omitted?: true };
}

export interface Cap {
  limit: number;
  /** `null` lasts until it is lifted. */
  untilMs: number | null;
  reason: string | null;
}

export interface RateRecord {
  /** The longest period that a caller has lately asked for, and until when that caller's spend counts. */
  perMs: number;
  perUntilMs: number;
  /** What was spent, oldest first. Spends that are close together share an entry, with the time of the latest. */
  spends: [atMs: number, cost: number][];
  /** A spend that is no later than this has left the list. */
  droppedUntilMs: number;
  /** The latest spends by id, so that a repeat is not charged again, and one that came too late is taken back. */
  recent: [id: string, atMs: number, cost: number][];
  /** The latest spends that were corrected, so that a repeat is ignored even after a restart. */
  settled?: string[];
  untilMs: number;
}

export interface Records {
  once?: OnceRecord;
  cap?: Cap;
  rate?: RateRecord;
}

export function endOfRecord({ untilMs }: { untilMs: number | null }): number {
  return untilMs ?? Infinity;
}
