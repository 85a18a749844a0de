import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { docBlocks } from '../support/doc-blocks.ts';
import { CLI } from '../support/serve.ts';
import { herdlock, scratchFolder, start } from './herdlock.ts';
import { served } from './served.ts';
import { useService } from './service.ts';

const { env, cli, status } = useService();

const SAY_ATTEMPT = 'echo attempt $HERDLOCK_ATTEMPT';
const SKIPPED = { code: 0, stdout: '', stderr: expect.stringContaining('has succeeded already') };
const once = (key, script, ...flags) => cli('run', key, '--once', ...flags, '--', 'sh', '-c', script);

test.each([
  ['the service', []],
  ['SQLite', ['--sqlite', 'locks.db']],
])('on %s, a failure is tried again, and a success only after it is forgotten', async (_, flags) => {
  const cwd = scratchFolder();
  const call = (name, ...args) => herdlock([name, 'tick', ...flags, ...args], { cwd, env }).ended;
  const run = (code) =>
    call('run', '--once', '--retain', '3h', '--', 'sh', '-c', `${SAY_ATTEMPT}; exit ${code}`);
  expect(await run(3)).toEqual({ code: 3, stdout: 'attempt 1\n', stderr: '' });
  expect((await call('status')).stdout).toContain('Once: 1 attempt, no success yet');
  expect(await run(0)).toEqual({ code: 0, stdout: 'attempt 2\n', stderr: '' });
  expect(await run(3)).toEqual(SKIPPED);
  expect((await call('status')).stdout).toMatch(
    /Once: 2 attempts, succeeded \w+ ago; remembered for another 2h5\dm/,
  );

  expect(JSON.parse((await call('forget', '--json')).stdout)).toEqual({ key: 'tick', forgotten: true });
  expect(await call('forget')).toMatchObject({ code: 0, stdout: '"tick" has no success to forget.\n' });
  expect(await run(0)).toMatchObject({ code: 0, stdout: 'attempt 1\n' });
});

test("the manual's line, on three hosts at once, runs until it has succeeded", async () => {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, 'report.sh'), `#!/bin/sh\n${SAY_ATTEMPT} >> log\n[ $HERDLOCK_ATTEMPT = 2 ]\n`, {
    mode: 0o755,
  });
  const { code } = docBlocks('docs/cli.md').find(({ heading }) => heading === 'Running once');
  const script = `date() { echo today; }; herdlock() { "${process.execPath}" "${CLI}" "$@"; }; ${code}`;
  const results = await Promise.all([1, 2, 3].map(() => start('sh', ['-c', script], { cwd, env }).ended));
  expect(results.map(({ code }) => code).sort()).toEqual([0, 0, 1]);
  expect(readFileSync(join(cwd, 'log'), 'utf8')).toBe('attempt 1\nattempt 2\n');
});

test('a killed attempt is counted, and its waiter goes on', async () => {
  const first = once('killed', 'echo started; read line', '--ttl', '2s');
  await first.printed(/started/);
  const second = once('killed', SAY_ATTEMPT);
  await expect.poll(() => status('killed')).toMatchObject({ waiters: [{ mode: 'once' }] });
  first.child.kill('SIGKILL');
  expect(await second.ended).toMatchObject({ code: 0, stdout: 'attempt 2\n' });
});

const POLITE = 'trap "exit 0" TERM; echo started; while :; do sleep 0.05; done';

test('a command that is stopped for a lost lock has not succeeded, though it exits with 0', async () => {
  const first = once('forced', POLITE, '--ttl', '2s');
  await first.printed(/started/);
  await cli('force-release', 'forced').ended;
  expect(await first.ended).toMatchObject({ code: 70 });
  expect(await once('forced', SAY_ATTEMPT).ended).toMatchObject({ code: 0, stdout: 'attempt 2\n' });
});

test('a command that exits with 0 on a signal that was passed on has succeeded', async () => {
  const first = once('signalled', POLITE);
  await first.printed(/started/);
  first.child.kill('SIGTERM');
  expect(await first.ended).toMatchObject({ code: 0 });
  expect(await once('signalled', SAY_ATTEMPT).ended).toEqual(SKIPPED);
});

test('a success that cannot be stored gives 70, and the command is not run again', async () => {
  const service = await served();
  const args = ['run', 'key', '--once', '--wait', '1h', '--', 'sh', '-c', 'echo started; read line'];
  const run = herdlock(args, { env: { HERDLOCK_URL: service.url, HERDLOCK_TOKEN: service.token } });
  await run.printed(/started/);
  await service.stop();
  run.child.stdin.end('go\n');
  expect(await run.ended).toEqual({
    code: 70,
    stdout: 'started\n',
    stderr: expect.stringContaining('The work has run'),
  });
});
