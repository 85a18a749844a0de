import { adminFlags, backendHelp, withClient } from './backend-flags.ts';
import { UsageError } from './exit.ts';
import { readDuration, readFlags, readKey, readWholeNumber } from './flags.ts';
import { shortDuration } from './table.ts';
import { quoted } from './terminal.ts';

export const help = `Usage: herdlock limit KEY N|none [OPTIONS]

Caps a key's limit and rate at N, for all callers. 0 pauses the key, and
"none" lifts the cap. A cap ends no lease, and never raises a limit.

  --for D            Lift the cap after this long; by default it stays
  --reason TEXT      Why, for the callers that it holds up and the service's log
  --json             Print { key, limit }
${backendHelp}

Examples:
  herdlock limit model-api 2 --for 30m --reason "the provider is overloaded"
  herdlock limit model-api none`;

function readLimit(text: string | undefined): number | null {
  if (text === undefined) throw new UsageError('Give the cap after the KEY: a whole number, or "none".');
  return text === 'none' ? null : readWholeNumber('The cap, unless it is "none",', text);
}

export async function main(args: string[]): Promise<number> {
  const { values, positionals } = readFlags(args, { for: { type: 'string' }, ...adminFlags }, 2);
  const key = readKey(positionals);
  const limit = readLimit(positionals[1]);
  const forMs = readDuration('--for', values.for);
  if (limit === null && forMs !== undefined) throw new UsageError('--for cannot go with "none".');
  await withClient(values, (locks) => locks.setLimit(key, limit, { forMs, reason: values.reason }));
  const until = forMs === undefined ? 'until the cap is lifted' : `for ${shortDuration(forMs)}`;
  if (values.json) console.log(quoted({ key, limit }));
  else if (limit === null) console.log(`${quoted(key)} has no cap now.`);
  else console.log(`${quoted(key)} is ${limit === 0 ? 'paused' : `capped at ${limit}`} ${until}.`);
  return 0;
}
