import { setTimeout as sleep } from 'node:timers/promises';
import { type AcquireOptions, createLocks, type Lease, LockError, type Locks } from '../sdk/index.ts';
import { DEFAULT_WAIT_MS } from '../src/protocol/limits.ts';
import { hasCode } from '../src/protocol/lock-error.ts';
import { backendFlags, backendHelp, openBackend } from './backend-flags.ts';
import { EXIT, UsageError } from './exit.ts';
import { readDuration, readFlags, readKey, readWholeNumber } from './flags.ts';
import {
  END_SIGNALS,
  exitCodeFor,
  hearsKeyboard,
  type Job,
  supervise,
  USER_SIGNALS,
} from './run/supervise.ts';
import { tenureOf } from './run/tenure.ts';
import { quoted, say } from './terminal.ts';

export const help = `Usage: herdlock run KEY [OPTIONS] -- COMMAND [ARGUMENT...]

Runs a command under a lock, with no shell, and with HERDLOCK_FENCE set.
If the lock is lost, the command and its children are stopped.
Children that outlive the command are stopped before the release.

  --limit N          Let N commands hold the key at once; default 1
  --shared           Hold it with other --shared commands, as a reader
  --wait D           How long to wait for the key, or for a backend that is down:
                     0, a duration or "forever"; default 30s
  --ttl D            How long the lock outlasts a crash; default 10s
  --min-hold D       Keep the key taken this long, even if the command ends
  --kill-after D     Time between SIGTERM and SIGKILL; default 2s
${backendHelp}

Exits with the command's code, or 75 (busy), 69 (unavailable or overloaded),
70 (lock lost), 64 (usage), 126 (cannot execute), 127 (not found).

Example:
  herdlock run nightly-backup --wait 0 --min-hold 5m -- ./backup.sh --full`;

function readArguments(args: string[]) {
  const dashes = args.indexOf('--');
  const [program, ...programArgs] = dashes < 0 ? [] : args.slice(dashes + 1);
  if (!program) throw new UsageError('Give the command after "--": herdlock run KEY -- COMMAND.');
  const { values, positionals } = readFlags(
    args.slice(0, dashes),
    {
      limit: { type: 'string' },
      shared: { type: 'boolean' },
      wait: { type: 'string' },
      ttl: { type: 'string' },
      'min-hold': { type: 'string' },
      'kill-after': { type: 'string', default: '2s' },
      ...backendFlags,
    },
    1,
  );
  return {
    values,
    key: readKey(positionals),
    job: { program, args: programArgs, killAfterMs: readDuration('--kill-after', values['kill-after']) },
    options: {
      limit: readWholeNumber('--limit', values.limit),
      shared: values.shared,
      waitMs: values.wait === 'forever' ? Number.POSITIVE_INFINITY : readDuration('--wait', values.wait),
      ttlMs: readDuration('--ttl', values.ttl),
      minHoldMs: readDuration('--min-hold', values['min-hold']),
    },
  };
}

const FLAG_OF_OPTION: Record<string, string> = { waitMs: '--wait', ttlMs: '--ttl', minHoldMs: '--min-hold' };

/** The SDK's messages name its options. Quoted text is the user's, and stays as it is. */
function withFlagNames(message: string): string {
  return message.replace(/"(?:[^"\\]|\\.)*"|\b\w+Ms\b/g, (match) => FLAG_OF_OPTION[match] ?? match);
}

async function describeWait(locks: Locks, key: string, position: number): Promise<string> {
  // A courtesy: whatever makes this fail, the wait itself will report.
  const holders = (await locks.inspect(key).catch(() => undefined))?.holders ?? [];
  const names = holders.slice(0, 3).map(({ owner }) => (owner ? quoted(owner) : 'an unnamed owner'));
  const others = holders.length > names.length ? ` and ${holders.length - names.length} more` : '';
  const heldBy = names.length > 0 ? `, held by ${names.join(', ')}${others}` : '';
  return `Waiting for ${quoted(key)}: number ${position} in the queue${heldBy}.`;
}

/** The wait covers an outage too, since a database that sleeps when idle takes seconds to wake. */
async function acquireWithinWait(
  locks: Locks,
  key: string,
  { waitMs = DEFAULT_WAIT_MS, ...options }: AcquireOptions,
): Promise<Lease> {
  // The client's own probes decide when the backend is back. Until then a call fails at once, and sends nothing.
  const PAUSE_MS = 100;

  const deadlineMs = performance.now() + waitMs;
  const leftMs = () => Math.max(0, Math.floor(deadlineMs - performance.now()));
  for (let tries = 0; ; tries++) {
    try {
      return await locks.acquire(key, { ...options, waitMs: tries === 0 ? waitMs : leftMs() });
    } catch (error) {
      if (!hasCode(error, 'unavailable') || leftMs() === 0) throw error;
      if (tries === 0) say(`${error.message} Waiting until it is back.`);
    }
    await sleep(Math.min(PAUSE_MS, leftMs()), undefined, { signal: options.signal });
  }
}

async function runHolding(lease: Lease, job: Omit<Job, 'env' | 'tenure'>): Promise<number> {
  const tenure = await tenureOf(lease, job.killAfterMs);
  const { ending } = tenure;
  const onEnding = (): void => say(`${withFlagNames(ending.reason.message)} Stopping the command.`);
  ending.addEventListener('abort', onEnding);
  const env = { ...process.env, HERDLOCK_FENCE: lease.fence?.toString() };
  const exitCode = await supervise({ ...job, env, tenure }).finally(() => {
    ending.removeEventListener('abort', onEnding);
    tenure.close();
  });
  const wasStopped = ending.aborted;
  if ((await lease.release()) && !wasStopped) return exitCode;
  if (!wasStopped) say(`The lock on ${quoted(lease.key)} was lost before the command ended.`);
  return EXIT.lost;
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
  let lease: Lease | undefined;
  try {
    lease = await acquireWithinWait(locks, key, {
      ...options,
      minScope: 'host',
      signal: interrupted.signal,
      onQueued: async (position) => {
        if (!process.stderr.isTTY) return;
        const line = await describeWait(locks, key, position);
        if (!lease && !interrupted.signal.aborted) say(line);
      },
    });
    return await runHolding(lease, job);
  } catch (error) {
    if (interrupted.signal.aborted && !lease) return exitCodeFor(interrupted.signal.reason);
    if (error instanceof LockError) throw new LockError(error.code, withFlagNames(error.message));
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
