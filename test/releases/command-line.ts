import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { reservePort } from '../support/reserve-port.ts';

const running = new Set<() => void>();
process.on('exit', () => {
  for (const killNow of running) killNow();
});

/** The command line of the built package in `folder`. */
export function commandLine(folder: string) {
  const { bin } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));

  /**
   * Starts `herdlock` in a process group of its own, with none of the developer's settings.
   * `ended` has its exit code and output, and `firstLine()` rejects if it ends without printing one.
   */
  function herdlock(args: string[], env: NodeJS.ProcessEnv = {}) {
    const child = spawn(process.execPath, [join(folder, bin.herdlock), ...args], {
      detached: true,
      env: { ...process.env, HERDLOCK_URL: undefined, HERDLOCK_TOKEN: undefined, ...env },
    });
    function killNow() {
      try {
        if (running.has(killNow)) process.kill(-child.pid, 'SIGKILL');
      } catch (error) {
        if (error.code !== 'ESRCH') throw error;
      }
    }
    running.add(killNow);

    const lines: string[] = [];
    const reader = createInterface(child.stdout).on('line', (line) => lines.push(line));
    const ended = Promise.all([once(child, 'close'), text(child.stderr)]).then(([[code, signal], stderr]) => {
      running.delete(killNow);
      return { code: code ?? signal, stdout: lines.join('\n'), stderr };
    });

    async function firstLine() {
      if (lines.length === 0) await Promise.race([once(reader, 'line'), ended]);
      if (lines.length === 0) throw new Error(`herdlock ${args[0]} ended: ${JSON.stringify(await ended)}`);
      return lines[0];
    }

    async function kill() {
      killNow();
      await ended;
    }
    return { stdin: child.stdin, ended, firstLine, kill };
  }

  /** Starts `herdlock serve`. `stop()` kills it, and removes the data folder unless the caller named one. */
  async function serve(options: { port?: number; token?: string; dataDir?: string } = {}) {
    const { port = await reservePort(), token = randomUUID() } = options;
    const dataDir = options.dataDir ?? mkdtempSync(join(tmpdir(), 'herdlock-release-'));
    const flags = ['--port', `${port}`, '--data', dataDir, '--json'];
    const server = herdlock(['serve', ...flags], { HERDLOCK_TOKEN: token });
    async function stop() {
      await server.kill();
      if (!options.dataDir) rmSync(dataDir, { recursive: true, force: true });
    }
    try {
      const { url } = JSON.parse(await server.firstLine());
      return { url, token, port: Number(new URL(url).port), dataDir, stop };
    } catch (error) {
      await stop();
      throw error;
    }
  }

  return { herdlock, serve };
}
