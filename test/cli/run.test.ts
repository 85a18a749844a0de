import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { expect, test } from 'vitest';
import { CLI, serve } from '../support/serve.ts';
import { herdlock, ONE_LINE, scratchFolder, start } from './herdlock.ts';
import { UNTIL_TOLD, useService } from './service.ts';

const { env, cli, status } = useService();

test.each([
  ['the service', []],
  ['SQLite', ['--sqlite', 'locks.db']],
])('runs of one key on %s never overlap, and their fences rise', async (_backend, flags) => {
  const cwd = scratchFolder();
  const script = 'echo "in $HERDLOCK_FENCE" >> log; sleep 0.2; echo out >> log';
  const runs = [1, 2, 3, 4].map(() =>
    herdlock(['run', 'turns', ...flags, '--', 'sh', '-c', script], { cwd, env }),
  );
  for (const run of runs) expect(await run.ended).toEqual({ code: 0, stdout: '', stderr: '' });
  const log = readFileSync(join(cwd, 'log'), 'utf8');
  expect(log).toMatch(/^(in \d+\nout\n){4}$/);
  const fences = log.match(/\d+/g).map(Number);
  expect(fences).toEqual([...new Set(fences)].sort((a, b) => a - b));
});

test("the manual's cron line does not run in cron's bare environment", async () => {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, 'report.sh'), '#!/bin/sh\necho ran\n', { mode: 0o755 });
  const [, line] = /^herdlock (.*?) +# in cron/m.exec(readFileSync('docs/cli.md', 'utf8'));
  const bare = ['-i', 'PATH=/usr/bin:/bin', `HERDLOCK_TMPDIR=${cwd}`, process.execPath, CLI];
  expect(await start('env', [...bare, ...line.split(' ')], { cwd }).ended).toEqual({
    code: 64,
    stdout: '',
    stderr: expect.stringMatching(/^herdlock: There is no backend\. Give --url.*--sqlite FILE\.\n$/),
  });
});

test('a SQLite file that another program is writing to is no busy key', async () => {
  const path = join(scratchFolder(), 'locks.db');
  const run = () => herdlock(['run', 'free', '--sqlite', path, '--wait', '0', '--', 'echo', 'ran']).ended;
  expect((await run()).code).toBe(0);
  using other = new DatabaseSync(path);
  other.exec('BEGIN IMMEDIATE');
  expect(await run()).toEqual({
    code: 69,
    stdout: '',
    stderr: expect.stringContaining('another transaction'),
  });
});

test('the streams and the exit code are passed on, and the key is free afterwards', async () => {
  const run = cli('run', 'streams', '--', 'sh', '-c', 'cat; echo warning >&2; exit 3');
  run.child.stdin.end('input');
  expect(await run.ended).toEqual({ code: 3, stdout: 'input', stderr: 'warning\n' });
  expect((await status('streams')).holders).toEqual([]);
});

test('arguments reach the command as they are, with no shell', async () => {
  const { stdout } = await cli('run', 'args', '--', 'printf', '[%s]', '$HOME; *', '', '--', '--help').ended;
  expect(stdout).toBe('[$HOME; *][][--][--help]');
});

test('a command that cannot start gives 127 or 126, and frees the key', async () => {
  const file = join(scratchFolder(), 'not-executable');
  writeFileSync(file, '');
  for (const [program, code] of [
    ['no-such-program', 127],
    [file, 126],
    [join(file, 'beneath'), 126],
  ]) {
    const result = await cli('run', 'start', '--wait', '0', '--', program).ended;
    expect(result).toMatchObject({ code, stderr: expect.stringMatching(ONE_LINE) });
  }
});

test.each([[['--limit', '2']], [['--shared']]])(
  '%j lets two in, and a third exits with 75',
  async (flags) => {
    const key = flags[0].slice(2);
    for (const _ of [1, 2]) await cli('run', key, ...flags, '--', ...UNTIL_TOLD).printed(/started/);
    const third = await cli('run', key, '--wait', '50ms', '--', 'echo', 'ran').ended;
    expect(third).toEqual({ code: 75, stdout: '', stderr: expect.stringContaining('--wait') });
  },
);

test('--min-hold keeps a second host from running the same tick', async () => {
  const tick = () => cli('run', 'tick', '--wait', '0', '--min-hold', '5m', '--', 'echo', 'ran').ended;
  expect(await tick()).toMatchObject({ code: 0, stdout: 'ran\n' });
  expect(await tick()).toMatchObject({ code: 75, stdout: '' });
});

test('a signal during the wait leaves the queue, and the command never runs', async () => {
  await cli('run', 'leave', '--', ...UNTIL_TOLD).printed(/started/);
  const waiter = cli('run', 'leave', '--wait', 'forever', '--', 'echo', 'ran');
  await expect.poll(() => status('leave')).toMatchObject({ waiting: 1 });
  waiter.child.kill('SIGTERM');
  expect(await waiter.ended).toEqual({ code: 143, stdout: '', stderr: '' });
  await expect.poll(() => status('leave')).toMatchObject({ waiting: 0 });
});

test('a list of secrets that starts with a comma works as it does for the service', async () => {
  const options = { env: { ...env, HERDLOCK_TOKEN: `, ${env.HERDLOCK_TOKEN} ,older` } };
  const result = await herdlock(['run', 'list', '--', 'echo', 'ran'], options).ended;
  expect(result).toEqual({ code: 0, stdout: 'ran\n', stderr: '' });
});

test.each([
  ['a wrong token', { HERDLOCK_TOKEN: 'wrong' }],
  ['no backend in production', { HERDLOCK_URL: undefined, NODE_ENV: 'production' }],
])('with %s the command does not run', async (_case, change) => {
  const result = await herdlock(['run', 'key', '--', 'echo', 'ran'], { env: { ...env, ...change } }).ended;
  expect(result).toEqual({ code: 64, stdout: '', stderr: expect.stringMatching(ONE_LINE) });
});

test('with the service down the command does not run, and the exit code is 69', async () => {
  const { url, stop } = await serve();
  await stop();
  const result = await cli('run', 'key', '--url', url, '--wait', '0', '--', 'echo', 'ran').ended;
  expect(result).toEqual({ code: 69, stdout: '', stderr: expect.stringMatching(ONE_LINE) });
});
