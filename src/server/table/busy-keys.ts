import { KeyState } from '../../core/key-state.ts';
import { report } from '../../core/report.ts';
import { MAX_BOARD_KEYS } from '../board/board.ts';
import { type BusyKey, type BusyKeys, LONG_HELD_MS, summarize } from '../board/busy-key.ts';
import type { TableKey } from './table-key.ts';

interface Ranked {
  record: TableKey;
  waiting: number;
  /** Whether any lease is still held, and does not merely sit out its `minHoldMs`. */
  isHeld: boolean;
  grantedAtMs: number;
}

/** The board, read from the table itself: the most urgent of the busy keys that start with `prefix`. */
export function busyKeys(records: Iterable<TableKey>, prefix: string, nowMs: number): BusyKeys {
  const busy: Ranked[] = [];
  for (const record of records) {
    if (!record.key.startsWith(prefix)) continue;
    const waiting = record.active?.state?.queue.size ?? 0;
    const grantedAtMs = record.rows[0]?.holder.grantedAtMs ?? nowMs;
    if (waiting === 0 && nowMs - grantedAtMs < LONG_HELD_MS) continue;
    busy.push({ record, waiting, grantedAtMs, isHeld: record.rows.some(({ holder }) => !holder.ended) });
  }
  busy.sort(
    (a, b) => b.waiting - a.waiting || Number(b.isHeld) - Number(a.isHeld) || a.grantedAtMs - b.grantedAtMs,
  );
  const keys = busy.slice(0, MAX_BOARD_KEYS).flatMap(({ record }) => describe(record, nowMs));
  return { status: 'ok', keys, full: busy.length > MAX_BOARD_KEYS };
}

function describe({ key, active, rows }: TableKey, nowMs: number): BusyKey[] {
  const state = active?.state ?? new KeyState({ holders: rows.map(({ holder }) => holder) });
  const summary = summarize(key, report(state, nowMs));
  if (!summary) return [];
  const { expiresInMs: _, ...busy } = summary;
  return [busy];
}
