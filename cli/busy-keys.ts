import type { UnreadableLog } from '../sdk/backends/log/list.ts';
import { defaultPrefix } from '../sdk/client/default-prefix.ts';
import { platform } from '../sdk/platform/node.ts';
import { type BackendValues, openExistingBackend, readService } from './backend-flags.ts';
import type { Listing } from './status/listing.ts';
import { listOnService } from './status/service-keys.ts';
import { listStored } from './status/stored-keys.ts';
import { shortDuration, table } from './table.ts';
import { quoted } from './terminal.ts';

export function listBusyKeys(values: BackendValues & { prefix?: string; owner?: string }): Promise<Listing> {
  const filter = { prefix: defaultPrefix(platform), start: values.prefix ?? '', owner: values.owner };
  const service = readService(values);
  return service ? listOnService(service, filter) : listStored(openExistingBackend(values), filter);
}

export function describeBusyKeys(
  { keys, full, unnamed, unreadable }: Listing,
  { owner, prefix }: { owner?: string; prefix?: string } = {},
): string {
  const none = owner || prefix ? 'No busy key matches.' : 'No key is busy.';
  const rows = keys.map((each) => [
    each.waiting,
    each.waiting > 0 ? shortDuration(each.waitedMs) : '-',
    each.holding,
    each.holding > 0 ? shortDuration(each.heldMs) : '-',
    each.owner ?? '-',
    `${quoted(each.key)}${each.cap ? ` (capped at ${each.cap.limit})` : ''}${each.stale ? ' (not answering)' : ''}`,
  ]);
  const list =
    rows.length > 0
      ? table([['WAITING', 'WAITED', 'HOLDING', 'HELD', 'HOLDER', 'KEY'], ...rows])
      : full || unnamed || unreadable
        ? 'No key is listed.'
        : none;
  if (unnamed)
    return `${list}\n\nBusy keys with no name: ${unnamed}. Only clients of an earlier release use them.`;
  if (!full) return list;
  return owner === undefined
    ? `${list}\n\nThe board is full, or was: keys with shorter queues may be missing.`
    : `${list}\n\nSome of this owner's keys may be missing: the service could not look at, or list, every busy key and waiter.`;
}

export function describeUnreadable({ key, log, problem }: UnreadableLog): string {
  return `Could not read ${key === undefined ? 'a key of unknown name' : quoted(key)} (log ${log}). ${problem}`;
}
