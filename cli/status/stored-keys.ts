import { type Backend, partsOf } from '../../sdk/backends/backend.ts';
import { platform } from '../../sdk/platform/node.ts';
import { report } from '../../src/core/report.ts';
import { type BusyKey, byUrgency, summarize } from '../../src/server/board/busy-key.ts';
import { UsageError } from '../exit.ts';
import { type Filter, hasOwner, type Listing } from './listing.ts';

/** Lists the busy keys of a file or a database. There is no cap, so none crowds out another. */
export async function listStored(backend: Backend, { prefix, start, owner }: Filter): Promise<Listing> {
  const { list } = partsOf(backend);
  if (!list) throw new UsageError('This backend cannot list its keys. Give a KEY.');
  const [inUse, sittingOut]: [BusyKey[], BusyKey[]] = [[], []];
  let unnamed = 0;
  for await (const { key, state, nowMs } of list(platform)) {
    if (key !== undefined && !key.startsWith(prefix + start)) continue;
    const status = report(state, nowMs);
    const summary = summarize(key?.slice(prefix.length) ?? '', status);
    if (!summary || (owner !== undefined && !hasOwner(status, owner))) continue;
    const { expiresInMs: _, ...busy } = summary;
    const isInUse = busy.waiting > 0 || [...state.holders.values()].some(({ ended }) => !ended);
    if (key === undefined) unnamed++;
    else (isInUse ? inUse : sittingOut).push(busy);
  }
  const keys = [...inUse.sort(byUrgency), ...sittingOut.sort(byUrgency)];
  return { keys, full: false, ...(unnamed > 0 && { unnamed }) };
}
