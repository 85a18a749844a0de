import { text } from '../src/protocol/fields.ts';
import { MAX_OWNER_BYTES } from '../src/protocol/limits.ts';
import { prefix as prefixField } from '../src/protocol/requests.ts';
import { parse } from '../src/protocol/schema.ts';
import { secretsIn } from '../src/protocol/secrets.ts';
import { signToken } from '../src/server/token.ts';
import { UsageError } from './exit.ts';
import { readDuration, readFlags } from './flags.ts';
import { readToken } from './read-token.ts';
import { quoted, say } from './terminal.ts';

export const help = `Usage: herdlock token --prefix PREFIX [OPTIONS]

Prints a token for the keys that start with PREFIX. It needs the service's
secret, and no connection to the service.

  --prefix PREFIX    '' allows every key
  --expires D        How long the token lasts; default 24h
  --admin            It may also force releases, set caps and forget outcomes
  --subject NAME     Who holds it; the log names them for each of those
  --no-head-start    It may not give headStartMs
  --token-file FILE  The service's secret; default HERDLOCK_TOKEN
  --json             Print { token, prefix, admin, expiresAt }

Example:
  herdlock token --prefix billing: --expires 30d`;

const LONGEST_MS = 3650 * 86_400_000;

function readSecret(tokenFile: string | undefined): string {
  const [secret] = secretsIn(readToken(tokenFile));
  if (!secret)
    throw new UsageError("Signing needs the service's secret: give --token-file or set HERDLOCK_TOKEN.");
  // Whatever it signed would be refused, and only when someone came to use it.
  if (/^eyJ[\w-]+\.[\w-]+\.[\w-]+$/.test(secret)) {
    throw new UsageError("A scoped token cannot sign another. Give the service's own secret.");
  }
  return secret;
}

export async function main(args: string[]): Promise<number> {
  const { values } = readFlags(args, {
    prefix: { type: 'string' },
    expires: { type: 'string', default: '24h' },
    admin: { type: 'boolean', default: false },
    subject: { type: 'string' },
    'no-head-start': { type: 'boolean' },
    'token-file': { type: 'string' },
    json: { type: 'boolean' },
  });
  if (values.prefix === undefined)
    throw new UsageError("--prefix is required. For every key, give --prefix ''.");
  const prefix = parse(prefixField, values.prefix, '--prefix');
  const lastsMs = readDuration('--expires', values.expires);
  if (lastsMs < 1000 || lastsMs > LONGEST_MS) {
    throw new UsageError(`--expires must be from 1s to 3650d, not ${quoted(values.expires)}.`);
  }
  const subject =
    values.subject === undefined ? undefined : parse(text(1, MAX_OWNER_BYTES), values.subject, '--subject');
  const claims = { prefix, admin: values.admin, subject, noHeadStart: values['no-head-start'] || undefined };
  // A token counts in whole seconds.
  const untilMs = Math.ceil((Date.now() + lastsMs) / 1000) * 1000;
  const token = await signToken({ ...claims, untilMs }, readSecret(values['token-file']));
  // An unset shell variable gives an empty prefix too.
  if (prefix === '') say('The prefix is empty, so this token allows every key.');
  console.log(values.json ? quoted({ token, ...claims, expiresAt: new Date(untilMs) }) : token);
  return 0;
}
