import { expect, test } from 'vitest';
import { processesFromProc, processesFromPs } from '../../cli/run/process-table.ts';
import { serve } from '../support/serve.ts';
import { herdlock, isRunning, scratchFolder } from './herdlock.ts';
import { useService } from './service.ts';

const { env, cli, status } = useService();

// All deaf to SIGTERM: a child, an orphan with no environment and, on Linux, an orphan in another session.
const FAMILY = `trap '' TERM
  sleep 100 & child=$!
  bare=$(env -i sleep 100 >/dev/null & echo $!)
  daemon=$(${process.platform === 'linux' ? 'setsid' : ''} sleep 100 >/dev/null & echo $!)
  echo family $$ $child $bare $daemon; wait`;

async function startFamily(key, flags, options = { env }) {
  const run = herdlock(['run', key, '--kill-after', '100ms', ...flags, '--', 'sh', '-c', FAMILY], options);
  const pids = (await run.printed(/family (.*)\n/))[1].split(' ');
  expect(pids.filter(isRunning)).toHaveLength(4);
  return { run, pids };
}

test.each([
  ['the service', []],
  ['SQLite', ['--sqlite', 'locks.db']],
])('a forced release on %s leaves no child running', async (_backend, flags) => {
  const options = { env, cwd: scratchFolder() };
  const { run, pids } = await startFamily('forced', ['--ttl', '1h', ...flags], options);
  expect((await herdlock(['force-release', 'forced', ...flags], options).ended).stdout).toContain('Freed 1');
  expect(await run.ended).toMatchObject({
    code: 70,
    stderr: expect.stringContaining('Stopping the command'),
  });
  expect(pids.filter(isRunning)).toEqual([]);
});

test('a command that lost its lock may clean up, but cannot report success', async () => {
  const script = 'trap "echo cleaned; exit 0" TERM; echo started; sleep 100 & wait';
  const run = cli('run', 'clean', '--kill-after', '1h', '--', 'sh', '-c', script);
  await run.printed(/started/);
  await cli('force-release', 'clean').ended;
  expect(await run.ended).toMatchObject({ code: 70, stdout: 'started\ncleaned\n' });
});

test('the command is stopped before its lease runs out, when the service stays away', async () => {
  const { url, token, stop } = await serve();
  const own = { env: { HERDLOCK_URL: url, HERDLOCK_TOKEN: token } };
  const { run, pids } = await startFamily('outage', ['--ttl', '6s', '--kill-after', '1500ms'], own).finally(
    stop,
  );
  expect(await run.ended).toMatchObject({ code: 70, stderr: expect.stringContaining('is running out') });
  expect(pids.filter(isRunning)).toEqual([]);
});

test('a run that is killed outright takes its command with it', async () => {
  const { run, pids } = await startFamily('killed', []);
  process.kill(-run.child.pid, 'SIGKILL');
  await expect.poll(() => pids.filter(isRunning)).toEqual([]);
});

test.each(['TERM', 'INT', 'HUP', 'USR1'])(
  'SIG%s is passed on, and the key stays held meanwhile',
  async (name) => {
    const script = `process.on('SIG${name}', () => console.log('caught'));
    process.stdin.on('data', () => process.exit(7)); console.log('started')`;
    const run = cli('run', name, '--', process.execPath, '-e', script);
    await run.printed(/started/);
    run.child.kill(`SIG${name}`);
    await run.printed(/caught/);
    expect((await status(name)).holders).toHaveLength(1);
    run.child.stdin.write('end\n');
    expect(await run.ended).toEqual({ code: 7, stdout: 'started\ncaught\n', stderr: '' });
  },
);

test('a command that dies of a signal gives 128 + n, and its children end before the next run', async () => {
  const { run, pids } = await startFamily('died', []);
  const next = cli('run', 'died', '--', 'ps', '-o', 'stat=', '-p', pids.join(','));
  await expect.poll(() => status('died')).toMatchObject({ waiting: 1 });
  process.kill(Number(pids[0]), 'SIGKILL');
  expect((await run.ended).code).toBe(137);
  expect((await next.ended).stdout).toMatch(/^(Z.*\n)*$/);
});

test('what a finished command left in the background ends before the next run', async () => {
  const script = FAMILY.replace(/wait$/, 'read line; exit 3');
  const run = cli('run', 'left', '--kill-after', '100ms', '--', 'sh', '-c', script);
  const pids = (await run.printed(/family (.*)\n/))[1].split(' ');
  const next = cli('run', 'left', '--', 'ps', '-o', 'stat=', '-p', pids.join(','));
  await expect.poll(() => status('left')).toMatchObject({ waiting: 1 });
  run.child.stdin.write('\n');
  expect((await next.ended).stdout).toMatch(/^(Z.*\n)*$/);
  expect((await run.ended).code).toBe(3);
});

test.runIf(process.platform === 'linux')('ps, for systems without /proc, tells the same', () => {
  const [fromProc, fromPs] = [processesFromProc(), processesFromPs()].map((rows) => {
    const { hasVariable: _, ...ids } = rows.find((row) => row.pid === process.pid);
    return ids;
  });
  expect(fromProc).toMatchObject({ parent: process.ppid });
  expect(fromPs).toEqual(fromProc);
});
