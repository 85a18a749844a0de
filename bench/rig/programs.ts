// The processes that the benchmark starts. Each is stopped by its id, at the latest when this one exits.
import { type ChildProcess, fork, spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const TOOLS = join(ROOT, '.tools');

const KEPT_OUTPUT = 2000;

export interface Program {
  child: ChildProcess;
  /** Aborts when the program ends, with its last output as the reason. */
  ended: AbortSignal;
  stop(): Promise<void>;
}

const running = new Set<Program>();

process.on('exit', () => {
  for (const { child } of running) child.kill('SIGKILL');
});

export function findProgram(name: string): string {
  const folders = [...(process.env.PATH ?? '').split(delimiter), TOOLS, join(TOOLS, 'servers', 'bin')];
  const path = folders.map((folder) => join(folder, name)).find(existsSync);
  if (!path) throw new Error(`${name} is not on PATH or in .tools. Run bench/fetch-servers.`);
  return path;
}

function track(name: string, child: ChildProcess): Program {
  let output = '';
  for (const stream of [child.stdout, child.stderr]) {
    stream?.on('data', (chunk) => {
      output = (output + chunk).slice(-KEPT_OUTPUT);
    });
  }
  const end = new AbortController();
  const closed = new Promise<void>((resolve) => {
    child.on('error', (error) => end.abort(error));
    child.on('close', (code, signal) => {
      running.delete(program);
      end.abort(new Error(`${name} ended with ${signal ?? code}. ${output}`.trim()));
      resolve();
    });
  });
  const program: Program = {
    child,
    ended: end.signal,
    stop() {
      // Its data is thrown away, so there is nothing to flush.
      child.kill('SIGKILL');
      return closed;
    },
  };
  running.add(program);
  return program;
}

export function startProgram(path: string, args: string[], env: NodeJS.ProcessEnv = {}): Program {
  return track(
    path,
    spawn(path, args, { stdio: ['ignore', 'pipe', 'pipe'], env: { ...process.env, ...env } }),
  );
}

/** Starts a script that calls `answerParent`. It takes one question at a time. */
export function forkScript<Question extends object>(script: URL) {
  const program = track(script.pathname, fork(script, { silent: true }));
  const { child, ended } = program;
  return {
    ...program,
    ask<Answer = void>(question: Question): Promise<Answer> {
      return new Promise((resolve, reject) => {
        ended.throwIfAborted();
        ended.onabort = () => reject(ended.reason);
        child.once('message', (message: { answer: Answer }) => resolve(message.answer));
        child.send(question);
      });
    },
  };
}

export function answerParent<Question>(answer: (question: Question) => Promise<unknown>): void {
  process.on('message', async (question) => process.send?.({ answer: await answer(question as Question) }));
  process.on('disconnect', () => process.exit());
}
