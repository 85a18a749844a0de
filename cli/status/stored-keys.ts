import { type Backend, partsOf } from '../../sdk/backends/backend.ts';
import { platform } from '../../sdk/platform/node.ts';
import { report } from '../../src/core/report.ts';
import {
  byUrgency,
  isResting,
  listed,
  type Summary,
  summarizeForBoard,
} from '../../src/server/board/busy-key.ts';
import { UsageError } from '../exit.ts';
import { type Filter, hasOwner, type Listing } from './listing.ts';

/** Lists the busy keys of a file or a database. The list has no bound, so none crowds out another. */
export async function listStored(backend: Backend, { prefix, start, owner }: Filter): Promise<Listing> {
  const { list } = partsOf(backend);
  if (!list) throw new UsageError('This backend cannot list its keys. Give a KEY.');
  const busy: Summary[] = [];
  let unnamed = 0;
  for await (const { key, state, nowMs } of list(platform)) {
    if (key !== undefined && !key.startsWith(prefix + start)) continue;
    const status = report(state, nowMs);
    const summary = summarizeForBoard(
      key?.slice(prefix.length) ?? '',
      status,
      isResting([...state.holders.values()]),
    );
    if (!summary || (owner !== undefined && !hasOwner(status, owner))) continue;
    if (key === undefined) unnamed++;
    else busy.push(summary);
  }
  const keys = busy.sort(byUrgency).map(listed);
  return { keys, full: false, ...(unnamed > 0 && { unnamed }) };
}
