import { createLocks, type KeyStatus, type Locks } from '../sdk/index.ts';
import { backendFlags, backendHelp, openExistingBackend } from './backend-flags.ts';
import { describeBusyKeys, describeUnreadable, listBusyKeys } from './busy-keys.ts';
import { EXIT, UsageError } from './exit.ts';
import { readFlags } from './flags.ts';
import { shortDuration, table } from './table.ts';
import { quoted, say } from './terminal.ts';

export const help = `Usage: herdlock status [KEY] [OPTIONS]

Shows who holds a key and who waits for it, and its cap, rate and outcome.
Without a KEY, it lists the busy keys, longest queue first.

  --prefix PREFIX    List only the keys that start with this
  --owner OWNER      List only the keys that an owner who starts with this holds
                     or waits for
  --watch            Print the KEY's status again whenever its holders change
  --json             Print { key, holders, waiting, waiters, once?, cap?, rate? },
                     or { keys, full, unreadable? }
${backendHelp}

Examples:
  herdlock status
  herdlock status --owner web-1:
  herdlock status nightly-backup
  herdlock status leader --watch`;

/** A line for each thing that the key remembers besides its leases. */
function describeRecords({ once, cap, rate }: KeyStatus): string[] {
  const lines: string[] = [];
  if (once) {
    const { attempts, succeededAgoMs, expiresInMs } = once;
    const outcome =
      succeededAgoMs === undefined ? 'no success yet' : `succeeded ${shortDuration(succeededAgoMs)} ago`;
    const count = `${attempts} ${attempts === 1 ? 'attempt' : 'attempts'}`;
    lines.push(`Once: ${count}, ${outcome}; remembered for another ${shortDuration(expiresInMs)}`);
  }
  if (cap) {
    const until =
      cap.expiresInMs === null ? 'until it is lifted' : `for another ${shortDuration(cap.expiresInMs)}`;
    const why = cap.reason ? `: ${quoted(cap.reason)}` : '';
    lines.push(`Cap: ${cap.limit === 0 ? '0 (paused)' : cap.limit}, ${until}${why}`);
  }
  if (rate) lines.push(`Rate: ${rate.spent} spent in the last ${shortDuration(rate.perMs)}`);
  return lines;
}

function describeKey(status: KeyStatus): string {
  const { key, holders, waiting, waiters } = status;
  const records = describeRecords(status);
  const isIdle = holders.length === 0 && waiting === 0;
  if (isIdle)
    return [`${quoted(key)} ${records.length > 0 ? 'has no holder' : 'is free'}.`, ...records].join('\n');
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
    waiter.mode === 'once' ? 'once' : `for ${waiter.mode}`,
    waiter.weight,
    waiter.limit === null ? 'shared' : (waiter.limit ?? 1),
    shortDuration(waiter.waitedMs),
    waiter.owner ?? '-',
  ]);
  const parts = [[`${quoted(key)}: ${holders.length} holding, ${waiting} waiting`, ...records].join('\n')];
  if (holders.length > 0)
    parts.push(table([['FENCE', 'WEIGHT', 'LIMIT', 'HELD', 'EXPIRES IN', 'HOLDER'], ...holderRows]));
  if (waiting > 0)
    parts.push(table([['PLACE', 'ASKS', 'WEIGHT', 'LIMIT', 'WAITED', 'WAITER'], ...waiterRows]));
  if (waiting > waiters.length) parts.push(`and ${waiting - waiters.length} more`);
  return parts.join('\n\n');
}

/** Prints until the process is stopped, or the reader of its output has gone. */
async function follow(locks: Locks, key: string, asJson: boolean | undefined): Promise<void> {
  const readerGone = new AbortController();
  process.stdout.once('error', () => readerGone.abort());
  try {
    for await (const status of locks.watch(key, { signal: readerGone.signal })) {
      console.log(asJson ? quoted(status) : `${new Date().toISOString()} ${describeKey(status)}\n`);
    }
  } catch (error) {
    if (!readerGone.signal.aborted) throw error;
  }
}

export async function main(args: string[]): Promise<number> {
  const { values, positionals } = readFlags(
    args,
    {
      prefix: { type: 'string' },
      owner: { type: 'string' },
      json: { type: 'boolean' },
      watch: { type: 'boolean' },
      ...backendFlags,
    },
    1,
  );
  const [key] = positionals;
  if (key === undefined) {
    if (values.watch) throw new UsageError('--watch needs a KEY.');
    const busy = await listBusyKeys(values);
    console.log(values.json ? quoted(busy) : describeBusyKeys(busy, values));
    for (const each of busy.unreadable ?? []) say(describeUnreadable(each));
    // The status of such a key alone would exit with the same code.
    return busy.unreadable ? EXIT.usage : 0;
  }
  for (const flag of ['prefix', 'owner'] as const) {
    if (values[flag] !== undefined) throw new UsageError(`Give a KEY or --${flag}, but not both.`);
  }
  const locks = createLocks({ backend: openExistingBackend(values) });
  try {
    if (values.watch) await follow(locks, key, values.json);
    else console.log((values.json ? quoted : describeKey)(await locks.inspect(key)));
  } finally {
    await locks.close();
  }
  return 0;
}
