import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks, type Locks } from '../sdk/index.ts';
import { DEFAULT_WAIT_MS } from '../src/protocol/limits.ts';
import { hasCode } from '../src/protocol/lock-error.ts';
import { backendFlags, backendHelp, openBackend } from './backend-flags.ts';
import { UsageError } from './exit.ts';
import { readDuration, readFlags, readKey, readWholeNumber } from './flags.ts';
import { type CommandRunner, runCommand, runLocked, runOnce } from './run/holding.ts';
import { END_SIGNALS, exitCodeFor, hearsKeyboard, USER_SIGNALS } from './run/supervise.ts';
import { quoted, say } from './terminal.ts';

export const help = `Usage: herdlock run KEY [OPTIONS] -- COMMAND [ARGUMENT...]

Runs a command under a lock, with no shell, and with HERDLOCK_FENCE set.
If the lock is lost, the command and its children are stopped.
Children that outlive the command are stopped before the release.

  --limit N          Let N commands hold the key at once; default 1
  --shared           CommandLease it with other --shared commands, as a reader
  --once             Remember exit 0, and then skip the command and exit with 0.
                     HERDLOCK_ATTEMPT counts the tries, from 1
  --retain D         How long --once remembers; default 1d, at most 30d
  --wait D           How long to wait for the key, or for a backend that is down:
                     0, a duration or "forever"; default 30s
  --ttl D            How long the lock outlasts a crash; default 10s
  --min-hold D       Keep the key taken this long, even if the command ends
  --kill-after D     Time between SIGTERM and SIGKILL; default 2s
${backendHelp}

Exits with the command's code, or 75 (busy), 69 (unavailable or overloaded),
70 (lock lost), 64 (usage), 126 (cannot execute), 127 (not found).

Examples:
  herdlock run nightly-backup --wait 0 --min-hold 5m -- ./backup.sh --full
  herdlock run "report:$(date -u +%F)" --once -- ./report.sh`;

function readArguments(args: string[]) {
  const dashes = args.indexOf('--');
  const [program, ...programArgs] = dashes < 0 ? [] : args.slice(dashes + 1);
  if (!program) throw new UsageError('Give the command after "--": herdlock run KEY -- COMMAND.');
  const { values, positionals } = readFlags(
    args.slice(0, dashes),
    {
      limit: { type: 'string' },
      shared: { type: 'boolean' },
      once: { type: 'boolean' },
      retain: { type: 'string' },
      wait: { type: 'string' },
      ttl: { type: 'string' },
      'min-hold': { type: 'string' },
      'kill-after': { type: 'string', default: '2s' },
      ...backendFlags,
    },
    1,
  );
  if (values.once && (values.shared || values.limit !== undefined))
    throw new UsageError('--once runs one command at a time, so it cannot go with --limit or --shared.');
  if (!values.once && values.retain !== undefined) throw new UsageError('--retain needs --once.');
  const terms = values.once
    ? { retainMs: readDuration('--retain', values.retain) }
    : { limit: readWholeNumber('--limit', values.limit), shared: values.shared };
  return {
    values,
    key: readKey(positionals),
    job: { program, args: programArgs, killAfterMs: readDuration('--kill-after', values['kill-after']) },
    options: {
      ...terms,
      waitMs: values.wait === 'forever' ? Number.POSITIVE_INFINITY : readDuration('--wait', values.wait),
      ttlMs: readDuration('--ttl', values.ttl),
      minHoldMs: readDuration('--min-hold', values['min-hold']),
    },
  };
}

async function describeWait(locks: Locks, key: string, position: number): Promise<string> {
  // A courtesy: whatever makes this fail, the wait itself will report.
  const holders = (await locks.inspect(key).catch(() => undefined))?.holders ?? [];
  const names = holders.slice(0, 3).map(({ owner }) => (owner ? quoted(owner) : 'an unnamed owner'));
  const others = holders.length > names.length ? ` and ${holders.length - names.length} more` : '';
  const heldBy = names.length > 0 ? `, held by ${names.join(', ')}${others}` : '';
  return `Waiting for ${quoted(key)}: number ${position} in the queue${heldBy}.`;
}

/**
 * The wait covers an outage too, since a database that sleeps when idle takes seconds to wake. `call` is made again
 * only until the command has started.
 */
async function withinWait(
  call: (waitMs: number) => Promise<number>,
  hasStarted: () => boolean,
  signal: AbortSignal,
  waitMs = DEFAULT_WAIT_MS,
): Promise<number> {
  // The client's own probes decide when the backend is back. Until then a call fails at once, and sends nothing.
  const PAUSE_MS = 100;

  const deadlineMs = performance.now() + waitMs;
  const leftMs = () => Math.max(0, Math.floor(deadlineMs - performance.now()));
  for (let tries = 0; ; tries++) {
    try {
      return await call(tries === 0 ? waitMs : leftMs());
    } catch (error) {
      if (hasStarted() || !hasCode(error, 'unavailable') || leftMs() === 0) throw error;
      if (tries === 0) say(`${error.message} Waiting until it is back.`);
    }
    await sleep(Math.min(PAUSE_MS, leftMs()), undefined, { signal });
  }
}

async function run({ values, key, job, options }: ReturnType<typeof readArguments>): Promise<number> {
  const locks = createLocks({
    backend: openBackend(values),
    onEvent({ type, error }) {
      // A call with no deadline outlasts an outage by itself, and this event comes once for it.
      if (type === 'failsafe' && values.wait === 'forever')
        say(`${error?.message} Waiting until it is back.`);
    },
  });
  const interrupted = new AbortController();
  for (const signal of END_SIGNALS) process.on(signal, () => interrupted.abort(signal));
  // These are for the command. Left alone, one would open Node's debugger and the other end this process.
  for (const signal of USER_SIGNALS) process.on(signal, () => {});
  const { signal } = interrupted;
  let hasStarted = false;
  const command: CommandRunner = (hold, attempt) => {
    hasStarted = true;
    return runCommand(job, hold, attempt);
  };
  const onQueued = async (position: number) => {
    if (!process.stderr.isTTY) return;
    const line = await describeWait(locks, key, position);
    if (!hasStarted && !signal.aborted) say(line);
  };
  const runUnder = values.once ? runOnce : runLocked;
  const call = (waitMs: number) =>
    runUnder(locks, key, command, { ...options, waitMs, minScope: 'host', signal, onQueued });
  try {
    return await withinWait(call, () => hasStarted, signal, options.waitMs);
  } catch (error) {
    if (signal.aborted && !hasStarted) return exitCodeFor(signal.reason);
    throw error;
  } finally {
    await locks.close();
  }
}

export async function main(args: string[]): Promise<number> {
  const exitCode = await run(readArguments(args));
  // After Ctrl-C a shell leaves its loop or script only if the program died of the signal.
  if (exitCode === exitCodeFor('SIGINT') && hearsKeyboard()) {
    process.removeAllListeners('SIGINT').kill(process.pid, 'SIGINT');
  }
  return exitCode;
}
