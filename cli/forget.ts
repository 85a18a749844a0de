import { adminFlags, backendHelp, withClient } from './backend-flags.ts';
import { readFlags, readKey } from './flags.ts';
import { quoted } from './terminal.ts';

export const help = `Usage: herdlock forget KEY [OPTIONS]

Forgets that a key's work has succeeded, so that the next "run --once" or
once() does it again. An attempt that is under way is left alone.

  --reason TEXT      Why, for the service's log
  --json             Print { key, forgotten }
${backendHelp}

Example:
  herdlock forget report:2026-12-30 --reason "the figures were wrong"`;

export async function main(args: string[]): Promise<number> {
  const { values, positionals } = readFlags(args, adminFlags, 1);
  const key = readKey(positionals);
  const forgotten = await withClient(values, (locks) => locks.forget(key, { reason: values.reason }));
  if (values.json) console.log(quoted({ key, forgotten }));
  else if (forgotten) console.log(`Forgot the success of ${quoted(key)}.`);
  else console.log(`${quoted(key)} has no success to forget.`);
  return 0;
}
