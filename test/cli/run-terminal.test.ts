import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { CLI } from '../support/serve.ts';
import { isRunning, scratchFolder, start } from './herdlock.ts';
import { UNTIL_TOLD, useService } from './service.ts';

const { env, cli, status } = useService();
const hasScript = spawnSync('script', ['--version'], { encoding: 'utf8' }).stdout?.includes('util-linux');

/** Runs a line of bash on a pseudo-terminal, where `herdlock` is the build. Its stdin is the keyboard. */
function onTerminal(line, variables = {}) {
  return start('script', ['-qec', `herdlock() { "$NODE" "$CLI" "$@"; }; ${line}`, '/dev/null'], {
    env: { ...env, ...variables, SHELL: '/bin/bash', NODE: process.execPath, CLI },
  });
}

describe.runIf(hasScript)('on a terminal (needs script from util-linux)', () => {
  test('it shows its place and the holder, and the command can then prompt on /dev/tty', async () => {
    const holder = cli('run', 'prompt', '--', ...UNTIL_TOLD);
    await holder.printed(/started/);
    const run = onTerminal(
      `herdlock run prompt -- sh -c 'echo name?; read name </dev/tty; echo "hello $name"'`,
    );
    await run.printed(new RegExp(`number 1 in the queue, held by ".*:${holder.child.pid}"`));
    holder.child.stdin.write('\n');
    await run.printed(/name\?/);
    run.child.stdin.write('world\n');
    expect(await run.ended).toMatchObject({ code: 0, stdout: expect.stringContaining('hello world') });
  });

  test('Ctrl-C reaches the command once', async () => {
    // herdlock is paused until the first SIGINT is handled, or the kernel could merge two into one.
    // It passes signals on in order, so a second SIGINT would come before the SIGUSR2.
    const SCRIPT = `let count = 0; setInterval(() => {}, 1000);
      const tell = (signal) => process.kill(process.ppid, signal);
      process.on('SIGINT', () => ++count === 1 && ['SIGCONT', 'SIGUSR2'].map(tell));
      process.on('SIGUSR2', () => { console.log('interrupts:', String(count)); process.exit(); });
      tell('SIGSTOP'); console.log('started')`;
    const run = onTerminal('herdlock run once -- "$NODE" -e "$SCRIPT"; true', { SCRIPT });
    await run.printed(/started/);
    run.child.stdin.write('\u0003');
    expect((await run.ended).stdout).toContain('interrupts: 1');
  });

  /** Presses Ctrl-Z on a command with a child that the keyboard cannot reach. A line of input then types `fg`. */
  async function suspended(key, ttl) {
    const SCRIPT = `setsid sh -c "echo family $$ \\$\\$; exec sleep 100" & read line; echo "got $line"`;
    const run = onTerminal(
      `set -m; "$NODE" "$CLI" run ${key} --ttl ${ttl} -- sh -c "$SCRIPT"; echo suspended; read; fg; echo "exit $?"`,
      { SCRIPT },
    );
    const pids = (await run.printed(/family (\d+) (\d+)\s/)).slice(1);
    run.child.stdin.write('\u001a');
    await run.printed(/suspended/);
    return { run, pids };
  }

  test('Ctrl-Z suspends every descendant, and fg continues them under the same lease', async () => {
    const { run, pids } = await suspended('paused', '1h');
    const states = () => pids.map((pid) => /\) (\w)/.exec(readFileSync(`/proc/${pid}/stat`, 'utf8'))[1]);
    await expect.poll(states).toEqual(['T', 'T']);
    run.child.stdin.write('\n');
    await expect.poll(states).toEqual(['S', 'S']);
    run.child.stdin.write('more\n');
    expect((await run.ended).stdout).toMatch(/got more\s+exit 0/);
  });

  test('a command that is still suspended when its lease ends never runs again', async () => {
    const { run, pids } = await suspended('lapsed', '3s');
    await cli('run', 'lapsed', '--', 'true').ended;
    await expect.poll(() => pids.filter(isRunning)).toEqual([]);
    run.child.stdin.write('\nmore\n');
    expect((await run.ended).stdout).toContain('exit 70');
  });

  test("Ctrl-C ends the shell's loop too", async () => {
    const run = onTerminal(`for n in 1 2; do herdlock run loop -- sh -c "echo round $n; exec sleep 5"; done`);
    await run.printed(/round 1/);
    run.child.stdin.write('\u0003');
    expect((await run.ended).stdout).not.toContain('round 2');
  });

  test('a command under nohup outlives the terminal, and holds the lock to its end', async () => {
    const folder = scratchFolder();
    const SCRIPT = 'echo $$ $PPID >pids; until [ -e end ]; do sleep 0.1; done; echo finished >log';
    const line = 'cd "$FOLDER"; herdlock run nohup -- nohup sh -c "$SCRIPT" & wait';
    const terminal = onTerminal(line, { SCRIPT, FOLDER: folder });
    const read = (name) => readFileSync(join(folder, name), 'utf8');
    await expect.poll(() => read('pids')).toMatch(/\n/);
    const pids = read('pids').trim().split(' ');
    onTestFinished(() => void spawnSync('kill', ['-KILL', ...pids.filter(isRunning)]));
    terminal.child.kill('SIGKILL');
    await terminal.ended;

    expect((await status('nohup')).holders).toHaveLength(1);
    expect(pids.filter(isRunning)).toEqual(pids);
    writeFileSync(join(folder, 'end'), '');
    await expect.poll(() => pids.filter(isRunning)).toEqual([]);
    expect([read('log'), (await status('nohup')).holders]).toEqual(['finished\n', []]);
  });

  test("a forced release ends the command's children, but not the shell in the same group", async () => {
    const SCRIPT = 'env -i sleep 100 & echo family $! $(sleep 100 >/dev/null & echo $!); wait';
    const run = onTerminal('herdlock run tree -- sh -c "$SCRIPT"; echo "exit $?"; read', { SCRIPT });
    const pids = (await run.printed(/family (\d+) (\d+)\s/)).slice(1);
    expect(pids.filter(isRunning)).toHaveLength(2);
    await cli('force-release', 'tree').ended;
    await run.printed(/exit 70/);
    expect(pids.filter(isRunning)).toEqual([]);
  });
});
