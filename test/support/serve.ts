import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { reservePort } from './reserve-port.ts';

export const CLI = fileURLToPath(new URL('../../dist/cli.js', import.meta.url));

const ON_WORKERD = fileURLToPath(new URL('serve-on-workerd.mjs', import.meta.url));

/** `node` is `herdlock serve`. `workerd` is what Cloudflare runs. */
export type Host = 'node' | 'workerd';
/** Where a test's service runs unless it says. vitest.config.ts runs the protocol's tests with each. */
export const HOST: Host = process.env.HERDLOCK_TEST_HOST === 'workerd' ? 'workerd' : 'node';

const running = new Set<() => void>();
process.on('exit', () => {
  for (const killNow of running) killNow();
});

/**
 * The built service on either host, in a process group of its own.
 *
 * `kill()` signals the group, with SIGKILL by default, and leaves the data: give `port`, `token` and
 * `dataDir` to another `serve()` for a restart. `stop()` also removes a folder that this call made.
 * `output()` is all that it has printed. `openFiles` is its hard limit.
 */
export async function serve(
  options: {
    host?: Host;
    port?: number;
    token?: string;
    dataDir?: string;
    env?: NodeJS.ProcessEnv;
    openFiles?: number;
    /** A program and its arguments, which runs the service as its command. */
    under?: string[];
    /** Another build's command line. */
    cli?: string;
  } = {},
) {
  const port = options.port ?? (await reservePort());
  const token = options.token ?? randomUUID();
  const dataDir = options.dataDir ?? mkdtempSync(join(tmpdir(), 'herdlock-serve-'));
  const limited = options.openFiles ? ['sh', '-c', `ulimit -n ${options.openFiles} && exec "$@"`, 'sh'] : [];
  const script = (options.host ?? HOST) === 'node' ? [options.cli ?? CLI, 'serve'] : [ON_WORKERD];
  const [program, ...args] = [...limited, ...(options.under ?? []), process.execPath, ...script];
  const child = spawn(program as string, [...args, '--port', `${port}`, '--data', dataDir], {
    detached: true,
    stdio: ['ignore', 'pipe', 'pipe'],
    env: { ...process.env, HERDLOCK_TOKEN: token, ...options.env },
  });
  const pid = child.pid as number;
  const killNow = () => signalGroup('SIGKILL');
  running.add(killNow);
  // workerd shares the pipes, so they close only when it has gone too.
  const closed = once(child, 'close').then(() => running.delete(killNow));

  function signalGroup(signal: NodeJS.Signals) {
    try {
      if (running.has(killNow)) process.kill(-pid, signal);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
    }
  }

  async function kill(signal: NodeJS.Signals = 'SIGKILL') {
    signalGroup(signal);
    if (signal !== 'SIGSTOP' && signal !== 'SIGCONT') await closed;
  }

  async function stop() {
    await kill();
    if (!options.dataDir) rmSync(dataDir, { recursive: true, force: true });
  }

  let output = '';
  const url = await new Promise<string>((resolve, reject) => {
    let announced: string | undefined;
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding('utf8').on('data', (text) => {
        output += text;
        announced ??= /serving at (\S+)\n/.exec(output)?.[1];
        if (announced) resolve(announced);
      });
    }
    closed.then(() => reject(new Error(`herdlock serve exited with ${child.exitCode}: ${output}`)), reject);
  }).catch(async (error) => {
    await stop();
    throw error;
  });
  return { url, token, port: Number(new URL(url).port), dataDir, pid, stop, kill, output: () => output };
}
