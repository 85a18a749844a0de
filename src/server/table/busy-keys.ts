import { type Claim, KeyState } from '../../core/key-state.ts';
import type { Records } from '../../core/records.ts';
import { report } from '../../core/report.ts';
import { MAX_BOARD_KEYS } from '../board/board.ts';
import {
  type BusyKey,
  type BusyKeys,
  type BusyKeysQuery,
  byRightToStay,
  byUrgency,
  hasOwner,
  isResting,
  LONG_HELD_MS,
  listed,
  type Rank,
  summarize,
} from '../board/busy-key.ts';
import type { TableKey } from './table-key.ts';

interface Candidate extends Rank {
  key: string;
  record?: TableKey;
}

/**
 * The board, read from the table itself: the most urgent of the busy keys that match the query. A capped key
 * may be idle, and so in the storage alone.
 */
export function busyKeys(
  inUse: Iterable<TableKey>,
  { prefix, owner }: BusyKeysQuery,
  nowMs: number,
  cappedKeys: Iterable<[key: string, records: Records]>,
): BusyKeys {
  const capped = new Map(cappedKeys);
  const busy = new Map<string, Candidate>();
  for (const [key, { cap }] of capped) busy.set(key, { key, cap, waiting: 0, heldMs: 0 });
  for (const record of inUse) {
    const { key, active, rows } = record;
    if (!key.startsWith(prefix)) continue;
    const cap = capped.get(key)?.cap;
    const waiting = active?.state?.waiting ?? 0;
    const heldMs = nowMs - (rows[0]?.holder.grantedAtMs ?? nowMs);
    if (!cap && waiting === 0 && heldMs < LONG_HELD_MS) continue;
    busy.set(key, {
      key,
      record,
      cap,
      waiting,
      heldMs,
      isResting: isResting(rows.map(({ holder }) => holder)),
    });
  }
  const matches = [...busy.values()].filter(
    ({ record }) => owner === undefined || hasOwner(claimsOf(record), owner),
  );
  const chosen = matches.sort(byRightToStay).slice(0, MAX_BOARD_KEYS).sort(byUrgency);
  const keys = chosen.flatMap((each) => describe(each, capped.get(each.key), nowMs));
  return { status: 'ok', keys, full: matches.length > MAX_BOARD_KEYS };
}

function claimsOf(record: TableKey | undefined): Claim[] {
  const holders = record?.rows.map(({ holder }) => holder) ?? [];
  return [...holders, ...(record?.active?.state?.waiters() ?? [])];
}

function describe({ key, record }: Candidate, records: Records | undefined, nowMs: number): BusyKey[] {
  const holders = record?.rows.map(({ holder }) => holder) ?? [];
  const summary = summarize(key, report(record?.active?.state ?? new KeyState({ holders, records }), nowMs));
  return summary ? [listed(summary)] : [];
}
