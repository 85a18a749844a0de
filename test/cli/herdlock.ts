import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { CLI } from '../support/serve.ts';

export function scratchFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'herdlock-cli-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** A program with no terminal and none of the developer's own settings. It is killed when the test ends. */
export function start(program, args, { env = {}, cwd = undefined } = {}) {
  const child = spawn(program, args, {
    cwd,
    detached: true,
    env: {
      ...process.env,
      HERDLOCK_URL: undefined,
      HERDLOCK_TOKEN: undefined,
      HERDLOCK_PREFIX: undefined,
      ...env,
    },
  });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr']) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text;
    });
  }
  let open = true;
  const ended = once(child, 'close').then(([code, signal]) => {
    open = false;
    return { code: code ?? signal, ...output };
  });
  onTestFinished(() => {
    if (open) spawnSync('kill', ['-KILL', '--', `-${child.pid}`]);
  });
  async function printed(pattern) {
    await expect.poll(() => output.stdout + output.stderr).toMatch(pattern);
    return pattern.exec(output.stdout + output.stderr);
  }
  return { child, output, ended, printed };
}

export function herdlock(args, options) {
  return start(process.execPath, [CLI, ...args], options);
}

export function isRunning(pid) {
  return /^\s*[^Z\s]/.test(spawnSync('ps', ['-o', 'stat=', '-p', `${pid}`], { encoding: 'utf8' }).stdout);
}

export const ONE_LINE = /^herdlock: [^\n]+\n$/;

/** Takes one fixed key for ten minutes if it is free, and gives the reply's status. */
export async function tryLock({ url, token }) {
  const body = JSON.stringify({ key: 'kept', waitMs: 0, ttlMs: 600_000 });
  const headers = { authorization: `Bearer ${token}` };
  return (await (await fetch(`${url}/v1/acquire-for-me`, { method: 'POST', headers, body })).json()).status;
}
