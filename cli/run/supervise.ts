import { type ChildProcess, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { constants } from 'node:os';
import { isatty } from 'node:tty';
import { builtFile } from '../../sdk/extras/testing/installation.ts';
import { CommandError } from '../exit.ts';
import { quoted } from '../terminal.ts';
import type { LeaseWatch } from './lease-watch.ts';
import { listProcesses } from './process-table.ts';
import { sendSignal, stopTree } from './process-tree.ts';
import { suspendTogether } from './suspend.ts';

export const END_SIGNALS: NodeJS.Signals[] = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT'];
export const USER_SIGNALS: NodeJS.Signals[] = ['SIGUSR1', 'SIGUSR2'];

/** As a shell reports a death by this signal. */
export function exitCodeFor(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}

function hasTerminal(): boolean {
  if (process.platform === 'win32') return true;
  try {
    closeSync(openSync('/dev/tty', 'r'));
    return true;
  } catch {
    return false;
  }
}

/** Whether the keyboard's signals reach this process, and so the command in its group too. */
export function hearsKeyboard(): boolean {
  if (![0, 1, 2].some(isatty)) return false;
  if (process.platform === 'win32') return true;
  return listProcesses().some((row) => row.pid === process.pid && row.group === row.foregroundGroup);
}

function cannotStart(program: string, error: unknown): CommandError {
  const { code } = error as NodeJS.ErrnoException;
  return code === 'ENOENT'
    ? new CommandError(`Command not found: ${quoted(program)}.`, 127)
    : new CommandError(`Cannot execute ${quoted(program)} (${code}).`, 126);
}

export interface Job {
  program: string;
  args: string[];
  env: NodeJS.ProcessEnv;
  /** Its end stops the command and all that it started. */
  watch: LeaseWatch;
  killAfterMs: number;
}

async function runToEnd(job: Job, guard: ChildProcess): Promise<number> {
  const marker = `HERDLOCK_RUN_${randomBytes(8).toString('hex')}`;
  guard.stdin?.write(`${marker}\n`);
  // A group of its own is the surest handle on the command's children. But Node can make one only with a
  // new session, which would cut the command off from the terminal: no Ctrl-Z, no password prompt.
  const ownGroup = !hasTerminal();
  let child: ChildProcess;
  try {
    const env = { ...job.env, [marker]: '1' };
    child = spawn(job.program, job.args, { stdio: 'inherit', env, detached: ownGroup });
    if (child.pid === undefined) throw (await once(child, 'error'))[0];
  } catch (error) {
    throw cannotStart(job.program, error);
  }
  const tree = { root: child.pid, marker };
  guard.stdin?.write(`${child.pid}\n`);
  const forgetTree = suspendTogether(tree, job.watch, (atMs) => guard.stdin?.write(`${atMs}\n`));

  let stopping: Promise<void> | undefined;
  const stop = (): void => {
    stopping ??= stopTree(tree, job.killAfterMs);
  };
  let running = true;
  const passOn = (signal: NodeJS.Signals): void => {
    const ends = END_SIGNALS.includes(signal);
    // The command has had this one already, and many programs take a second Ctrl-C as "skip the clean-up".
    if (!running || ((signal === 'SIGINT' || signal === 'SIGQUIT') && hearsKeyboard())) return;
    sendSignal(ends && ownGroup ? -tree.root : tree.root, signal);
  };
  for (const signal of [...END_SIGNALS, ...USER_SIGNALS]) process.on(signal, passOn);
  job.watch.ending.addEventListener('abort', stop);

  const [code, signal] = await once(child, 'exit');
  running = false;
  // What the command left in the background would go on working without the lock.
  stop();
  await stopping;
  forgetTree();
  return code ?? exitCodeFor(signal);
}

/** Runs a command on this process's streams and signals, and gives its exit code once it is gone. */
export async function supervise(job: Job): Promise<number> {
  const guard = spawn(process.execPath, [builtFile('run-guard.js')], {
    stdio: ['pipe', 'ignore', 'ignore'],
    // Out of reach of a signal to this process's group.
    detached: true,
    env: { ...process.env, NODE_OPTIONS: '' },
  });
  await once(guard, 'spawn');
  // A guard that someone has killed is no reason to fail the command.
  guard.stdin.on('error', () => {});
  try {
    job.watch.ending.throwIfAborted();
    return await runToEnd(job, guard);
  } finally {
    guard.kill('SIGKILL');
  }
}
