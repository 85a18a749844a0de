import { adminFlags, backendHelp, withClient } from './backend-flags.ts';
import { readFlags, readKey, readWholeNumber } from './flags.ts';
import { quoted } from './terminal.ts';

export const help = `Usage: herdlock force-release KEY [OPTIONS]

Frees a stuck key. Its holders are told, but may not have stopped by the time
that the next waiter starts.

  --fence N          Free only the holder with this fence, as "status" shows it
  --reason TEXT      Why, for the service's log
  --json             Print { key, count }
${backendHelp}

Example:
  herdlock force-release nightly-backup --fence 1798185600000000`;

export async function main(args: string[]): Promise<number> {
  const { values, positionals } = readFlags(args, { fence: { type: 'string' }, ...adminFlags }, 1);
  const key = readKey(positionals);
  const fence = readWholeNumber('--fence', values.fence);
  const count = await withClient(values, (locks) =>
    locks.forceRelease(key, fence, { reason: values.reason }),
  );
  if (values.json) console.log(quoted({ key, count }));
  else if (count > 0) console.log(`Freed ${count} ${count === 1 ? 'holder' : 'holders'} of ${quoted(key)}.`);
  else console.log(`Nobody holds ${quoted(key)}${fence === undefined ? '' : ` with fence ${fence}`}.`);
  return 0;
}
