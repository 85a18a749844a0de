import { createLocks, type KeyStatus } from '../sdk/index.ts';
import { backendFlags, backendHelp, openBackend } from './backend-flags.ts';
import { readFlags, readKey } from './flags.ts';
import { shortDuration, table } from './table.ts';
import { quoted } from './terminal.ts';

export const help = `Usage: herdlock status KEY [OPTIONS]

Shows who holds a key and who waits for it.

  --json             Print { key, holders, waiting, waiters }
${backendHelp}

Example:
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
  const { values, positionals } = readFlags(args, { json: { type: 'boolean' }, ...backendFlags }, 1);
  const key = readKey(positionals);
  const locks = createLocks({ backend: await openBackend(values) });
  const status = await locks.inspect(key).finally(() => locks.close());
  console.log(values.json ? quoted(status) : describeKey(status));
  return 0;
}
