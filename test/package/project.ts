import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, inject, onTestFinished } from 'vitest';
import { OFFLINE } from './tools.ts';

// Without what npm and Vitest set for this run, so that each project is a stranger's.
const OURS = /^npm_(package|lifecycle|config_local_prefix)|^(NODE_PATH|NODE_ENV|VITEST|HERDLOCK)/;
const plainEnv = Object.fromEntries(Object.entries(process.env).filter(([name]) => !OURS.test(name)));

/** Makes an empty project, outside the repository. */
export function emptyProject() {
  const cwd = mkdtempSync(join(inject('scratch'), 'app-'));

  function place(name: string) {
    mkdirSync(dirname(join(cwd, name)), { recursive: true });
    return join(cwd, name);
  }

  /** Starts a program, which ends with the test at the latest. */
  function start([program, ...args]: string[], env = {}) {
    const child = spawn(program, args, {
      cwd,
      env: { ...plainEnv, ...OFFLINE, NO_COLOR: '1', DENO_DIR: join(cwd, '.deno'), ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    const printed = { stdout: '', stderr: '' };
    for (const name of ['stdout', 'stderr']) {
      child[name].setEncoding('utf8').on('data', (text) => {
        printed[name] += text;
      });
    }
    const ended = once(child, 'close').then(([code]) => ({ code, ...printed }));
    onTestFinished(async () => void (child.kill() && (await ended)));
    return { printed, ended };
  }

  /** Runs a program that must succeed. */
  async function run(command: string[], env = {}) {
    const { code, stdout, stderr } = await start(command, env).ended;
    expect(code, stdout + stderr).toBe(0);
    return { stdout, stderr };
  }

  const write = (name: string, text: string) => writeFileSync(place(name), text);
  const link = (name: string, folder: string) => symlinkSync(folder, place(`node_modules/${name}`));
  write('package.json', '{ "private": true }');
  return { cwd, write, link, start, run };
}

/** Makes a project that has the packed package, and none of its optional peers. */
export async function project() {
  const app = emptyProject();
  const folder = join(app.cwd, 'node_modules/herdlock');
  mkdirSync(folder, { recursive: true });
  await app.run(['tar', '-xzf', inject('tarball'), '-C', folder, '--strip-components=1']);
  app.write('package.json', '{ "private": true, "dependencies": { "herdlock": "*" } }');
  return app;
}
