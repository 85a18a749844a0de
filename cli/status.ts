import { createLocks, type KeyStatus } from '../sdk/index.ts';
import { backendFlags, backendHelp, openExistingBackend, readService } from './backend-flags.ts';
import { describeBusyKeys, listBusyKeys } from './busy-keys.ts';
import { UsageError } from './exit.ts';
import { readFlags } from './flags.ts';
import { shortDuration, table } from './table.ts';
import { quoted } from './terminal.ts';

export const help = `Usage: herdlock status [KEY] [OPTIONS]

Shows who holds a key and who waits for it. Without a KEY, it lists the
service's busy keys, longest queue first.

  --prefix PREFIX    List only the keys that start with this
  --json             Print { key, holders, waiting, waiters }, or { keys, full }
${backendHelp}

Examples:
  herdlock status
  herdlock status nightly-backup`;

function describeKey({ key, holders, waiting, waiters }: KeyStatus): string {
  if (holders.length === 0 && waiting === 0) return `${quoted(key)} is free.`;
  const holderRows = holders.map((holder) => [
    holder.fence,
    holder.weight,
    holder.limit ?? 'shared',
    shortDuration(holder.heldMs),
    shortDuration(holder.expiresInMs),
    holder.owner ?? '-',
  ]);
  const waiterRows = waiters.map((waiter, index) => [
    index + 1,
    `for ${waiter.mode}`,
    waiter.weight,
    shortDuration(waiter.waitedMs),
    waiter.owner ?? '-',
  ]);
  const parts = [
    `${quoted(key)}: ${holders.length} holding, ${waiting} waiting`,
    table([['FENCE', 'WEIGHT', 'LIMIT', 'HELD', 'EXPIRES IN', 'HOLDER'], ...holderRows]),
  ];
  if (waiting > 0) parts.push(table([['PLACE', 'ASKS', 'WEIGHT', 'WAITED', 'WAITER'], ...waiterRows]));
  if (waiting > waiters.length) parts.push(`and ${waiting - waiters.length} more`);
  return parts.join('\n\n');
}

export async function main(args: string[]): Promise<number> {
  const { values, positionals } = readFlags(
    args,
    { prefix: { type: 'string' }, json: { type: 'boolean' }, ...backendFlags },
    1,
  );
  const [key] = positionals;
  if (key === undefined) {
    const service = readService(values);
    if (!service)
      throw new UsageError('Only a service lists its busy keys. Give a KEY, or --url or HERDLOCK_URL.');
    const busy = await listBusyKeys(service, values.prefix);
    console.log(values.json ? quoted(busy) : describeBusyKeys(busy));
    return 0;
  }
  if (values.prefix !== undefined) throw new UsageError('Give a KEY or --prefix, but not both.');
  const locks = createLocks({ backend: await openExistingBackend(values) });
  const status = await locks.inspect(key).finally(() => locks.close());
  console.log(values.json ? quoted(status) : describeKey(status));
  return 0;
}
