/**
 * The arithmetic of a rate: a sliding log of what was spent. Spends within one slice of the period share an entry,
 * which counts from the latest of them. So the log stays short at any rate, capacity comes back at most one slice
 * late, and it never comes back early.
 */
import type { RateRecord } from './records.ts';

const SLICES = 128;
const RECENT_IDS = 32;

/** From when `cost` more keeps every window of `perMs` within `rate`. */
export function readyAtMs(record: RateRecord | undefined, cost: number, rate: number, perMs: number): number {
  let room = rate - cost;
  if (room < 0) return Infinity;
  const inTheWay = record?.spends.findLast(([, spent]) => {
    room -= spent;
    return room < 0;
  });
  return inTheWay ? inTheWay[0] + perMs : -Infinity;
}

export function spentWithin({ spends, perMs }: RateRecord, nowMs: number): number {
  return spends.reduce((sum, [atMs, cost]) => (atMs + perMs > nowMs ? sum + cost : sum), 0);
}

/** Returns the record with one more spend, whose time is that of the last entry. */
export function withSpend(
  before: RateRecord | undefined,
  { id, cost, perMs: askedMs }: { id?: string; cost: number; perMs: number },
  nowMs: number,
): RateRecord {
  // A clock that has stepped back must not make an earlier spend look older.
  const atMs = Math.max(nowMs, before?.spends.at(-1)?.[0] ?? nowMs);
  const { perMs, perUntilMs } =
    before && before.perMs > askedMs && before.perUntilMs > nowMs
      ? before
      : { perMs: askedMs, perUntilMs: atMs + askedMs };
  const isOver = ([spentAtMs]: [number, number]) => spentAtMs + perMs <= nowMs;
  const droppedUntilMs = before?.spends.findLast(isOver)?.[0] ?? before?.droppedUntilMs ?? atMs - 1;
  const spends = before?.spends.filter((each) => !isOver(each)) ?? [];
  const sliceOf = (ms: number) => Math.floor((ms * SLICES) / perMs);
  const last = spends.at(-1);
  // The second test holds the length down while the period has just grown.
  const joins = last && (sliceOf(last[0]) === sliceOf(atMs) || spends.length > 2 * SLICES);
  if (joins) spends.pop();
  spends.push([atMs, cost + (joins ? last[1] : 0)]);
  const recent = before?.recent.slice(1 - RECENT_IDS) ?? [];
  if (id !== undefined) recent.push([id, atMs, cost]);
  return { ...before, perMs, perUntilMs, spends, droppedUntilMs, recent, untilMs: atMs + perMs };
}

export function withSettled(record: RateRecord, id: string): RateRecord {
  return { ...record, settled: [...(record.settled?.slice(1 - RECENT_IDS) ?? []), id] };
}

/** Returns the record less `cost` of the spend that was made at `atMs`, unless that no longer counts anyway. */
export function withRefund(record: RateRecord, id: string, atMs: number, cost: number): RateRecord {
  const entry = atMs > record.droppedUntilMs && record.spends.find(([latestMs]) => latestMs >= atMs);
  return {
    ...record,
    spends: record.spends.map((each) => (each === entry ? [each[0], Math.max(0, each[1] - cost)] : each)),
    recent: record.recent.filter(([each]) => each !== id),
  };
}
