/** The two ways to run a command: under a lock, and as an attempt at a `once`. Each gives the exit code. */
import type { AcquireOptions, Locks, OnceOptions } from '../../sdk/index.ts';
import { messageOf } from '../../src/protocol/lock-error.ts';
import { CommandError, EXIT } from '../exit.ts';
import { withFlagNames } from '../flags.ts';
import { quoted, say } from '../terminal.ts';
import { type CommandLease, watchLease } from './lease-watch.ts';
import { type Job, supervise } from './supervise.ts';

interface CommandEnding {
  exitCode: number;
  /** The command was told to stop, because its lease was lost or about to be. */
  wasStopped: boolean;
}

export type CommandRunner = (hold: CommandLease, attempt?: number) => Promise<CommandEnding>;

export async function runCommand(
  job: Omit<Job, 'env' | 'watch'>,
  hold: CommandLease,
  attempt?: number,
): Promise<CommandEnding> {
  const watch = await watchLease(hold, job.killAfterMs);
  const { ending } = watch;
  const onEnding = (): void => say(`${withFlagNames(ending.reason).message} Stopping the command.`);
  ending.addEventListener('abort', onEnding);
  const env = {
    ...process.env,
    HERDLOCK_FENCE: hold.fence?.toString(),
    HERDLOCK_ATTEMPT: attempt?.toString(),
  };
  const exitCode = await supervise({ ...job, env, watch }).finally(() => {
    ending.removeEventListener('abort', onEnding);
    watch.close();
  });
  return { exitCode, wasStopped: ending.aborted };
}

export async function runLocked(
  locks: Locks,
  key: string,
  command: CommandRunner,
  options: AcquireOptions,
): Promise<number> {
  const lease = await locks.acquire(key, options);
  const { exitCode, wasStopped } = await command(lease);
  if ((await lease.release()) && !wasStopped) return exitCode;
  if (!wasStopped) say(`The lock on ${quoted(key)} was lost before the command ended.`);
  return EXIT.lost;
}

export async function runOnce(
  locks: Locks,
  key: string,
  command: CommandRunner,
  options: OnceOptions,
): Promise<number> {
  let exitCode: number | undefined;
  try {
    await locks.once(
      key,
      async (hold) => {
        const ending = await command(hold, hold.attempt);
        exitCode = ending.wasStopped ? EXIT.lost : ending.exitCode;
        if (exitCode !== 0) throw new Error('The command failed, so nothing is remembered.');
      },
      options,
    );
  } catch (error) {
    if (exitCode === undefined) throw error;
    if (exitCode !== 0) return exitCode;
    // The usual code for an outage would suggest that the command had not run.
    throw new CommandError(messageOf(error), EXIT.lost);
  }
  if (exitCode === undefined) say(`${quoted(key)} has succeeded already, so the command was not run.`);
  return 0;
}
