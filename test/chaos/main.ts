// `npm run chaos`. Exits with 0 if every check holds, 1 if one does not, and 64 on bad flags.
//
// Four client processes update a fenced store under locks from a real `herdlock serve`, each through a proxy that
// cuts and silences its connections, or only its sockets, or only those that are open. Holders are paused between
// their read and their write until their lease has passed on. The service and the holders are also killed with
// SIGKILL.
//
// A checker reads the history. It fails the run if an acknowledged update was lost, a fence fell, a lease or a wait
// ended at the wrong time, holders exceeded the limit where `graceMs` does not allow it, or a client gave up on the
// service without an outage.
//
// One key is taken in bursts with `keepMs`, and by plain calls between them. The checker cannot see when a recall
// arrives, so it allows a keeper a TTL and 50 ms from when a waiter queued.
//
// The clients also meet on a series of keys with `once`. Each value that a caller got must be the one that its key holds
// at the end, and no work may start after that success.
//
// The seed fixes the schedule of faults, but not how the processes interleave. SIGKILL does not test a power cut.
import { randomInt } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { violationsIn } from './checker.ts';
import { restartUnderHeldKeys } from './held-keys.ts';
import { readHistory } from './history.ts';
import { evidence, summary } from './report.ts';
import { runChaos } from './run.ts';
import { DATABASES, type Database } from './servers.ts';

const USAGE =
  'Usage: npm run chaos -- [--seconds 60] [--seed N] [--no-fencing] [--database postgres|redis] | --held-keys N';
/** The history is read whole, and a longer one would not fit in a string. */
const MAX_SECONDS = 3600;

function wholeNumber(flag: string, text: string, most: number) {
  if (/^\d+$/.test(text) && Number(text) <= most) return Number(text);
  throw new Error(`--${flag} takes a whole number up to ${most}, not ${JSON.stringify(text)}.`);
}

if (process.argv.includes('--help')) {
  console.log(USAGE);
  process.exit();
}

function readFlags() {
  try {
    const { values } = parseArgs({
      allowNegative: true,
      options: {
        seconds: { type: 'string', default: '60' },
        seed: { type: 'string', default: `${randomInt(1e9)}` },
        fencing: { type: 'boolean', default: true },
        database: { type: 'string' },
        'held-keys': { type: 'string', default: '0' },
      },
    });
    const database = values.database as Database | undefined;
    if (database !== undefined && !DATABASES.includes(database))
      throw new Error(`--database takes ${DATABASES.join(' or ')}.`);
    return {
      database,
      seconds: wholeNumber('seconds', values.seconds, MAX_SECONDS),
      seed: wholeNumber('seed', values.seed, Number.MAX_SAFE_INTEGER),
      fencing: values.fencing,
      heldKeys: wholeNumber('held-keys', values['held-keys'], 10_000),
    };
  } catch (error) {
    console.error(`${(error as Error).message}\n${USAGE}`);
    process.exit(64);
  }
}

const flags = readFlags();
const folder = mkdtempSync(join(tmpdir(), 'herdlock-chaos-'));
const dataDir = join(folder, 'data');
const historyFile = join(folder, 'history');

// Whatever starts a process kills it on `exit`, before this runs.
let litter = folder;
process.on('exit', () => rmSync(litter, { recursive: true, force: true, maxRetries: 5 }));
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
  process.on(signal, () => process.exit(128 + constants.signals[signal]));
}

if (flags.heldKeys > 0) {
  const { lost, connections } = await restartUnderHeldKeys(flags.heldKeys, dataDir);
  console.log(
    `${lost} of ${flags.heldKeys} leases were lost, and the client opened ${connections} connections.`,
  );
  process.exit(lost > 0 ? 1 : 0);
}

const command = `npm run chaos -- --seed ${flags.seed} --seconds ${flags.seconds}${flags.fencing ? '' : ' --no-fencing'}${flags.database ? ` --database ${flags.database}` : ''}`;
console.log(`${command}\n`);
await runChaos({ ...flags, dataDir, historyFile });

const history = readHistory(historyFile);
const violations = violationsIn(history);
console.log(`${summary(history)}\n`);
if (violations.length === 0) console.log('No violation.');
else {
  litter = dataDir;
  process.exitCode = 1;
  console.log(`${evidence(violations)}\n\nFAILED with seed ${flags.seed}. The history is in ${historyFile}`);
}
