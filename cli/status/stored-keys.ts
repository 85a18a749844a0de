import { type Backend, partsOf } from '../../sdk/backends/backend.ts';
import { type UnreadableLog, UnreadableLogs } from '../../sdk/backends/log/list.ts';
import { platform } from '../../sdk/platform/node.ts';
import { report } from '../../src/core/report.ts';
import {
  byUrgency,
  hasOwner,
  isResting,
  listed,
  type Summary,
  summarizeForBoard,
} from '../../src/server/board/busy-key.ts';
import { UsageError } from '../exit.ts';
import type { Filter, Listing } from './listing.ts';

/** Lists the busy keys of a file or a database. The list has no bound, so none crowds out another. */
export async function listStored(backend: Backend, { prefix, start, owner }: Filter): Promise<Listing> {
  const { list } = partsOf(backend);
  if (!list) throw new UsageError('This backend cannot list its keys. Give a KEY.');
  const busy: Summary[] = [];
  let unnamed = 0;
  let unreadable: UnreadableLog[] = [];
  const mayMatch = (key: string | undefined) => key?.startsWith(prefix + start) ?? true;
  try {
    for await (const { key, state, nowMs } of list(platform)) {
      if (!mayMatch(key)) continue;
      const holders = [...state.holders.values()];
      const summary = summarizeForBoard(
        key?.slice(prefix.length) ?? '',
        report(state, nowMs),
        isResting(holders),
      );
      if (!summary || (owner !== undefined && !hasOwner([...holders, ...state.waiters()], owner))) continue;
      if (key === undefined) unnamed++;
      else busy.push(summary);
    }
  } catch (error) {
    if (!(error instanceof UnreadableLogs)) throw error;
    unreadable = error.logs
      .filter(({ key }) => mayMatch(key))
      .map((each) => ({ ...each, key: each.key?.slice(prefix.length) }));
  }
  const keys = busy.sort(byUrgency).map(listed);
  return { keys, full: false, ...(unnamed > 0 && { unnamed }), ...(unreadable.length > 0 && { unreadable }) };
}
