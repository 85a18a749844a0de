import { readdirSync, readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { serve } from '../support/serve.ts';
import { herdlock, ONE_LINE, scratchFolder } from './herdlock.ts';

test('every command has help with an example, and the docs know each flag', async () => {
  const manual = readFileSync('docs/cli.md', 'utf8');
  const overview = await herdlock(['--help']).ended;
  const names = [...overview.stdout.matchAll(/^ {2}([a-z-]+) {2,}/gm)].map(([, name]) => name);
  expect(names).toEqual(expect.arrayContaining(['serve', 'run', 'status', 'force-release']));
  for (const name of names) {
    const { code, stdout } = await herdlock([name, '--help']).ended;
    expect(code).toBe(0);
    expect(stdout).toMatch(new RegExp(`Examples?:\\n.*herdlock ${name}`));
    if (!manual.includes(`## ${name}\n`)) continue;
    for (const [flag] of stdout.matchAll(/(?<=^ {2})--[a-z-]+/gm)) expect(manual).toContain(flag);
  }
});

test('--version is the version of the package', async () => {
  const { version } = JSON.parse(readFileSync('package.json', 'utf8'));
  expect(await herdlock(['--version']).ended).toEqual({ code: 0, stdout: `${version}\n`, stderr: '' });
});

test.each([
  [['constructor'], '"constructor" is not a command'],
  [['serve', '--prot', '1'], 'Unknown option --prot'],
  [['serve', '--port'], '--port needs a value'],
  [['serve', '--data', '--json'], '--data needs a value'],
  [['serve', '--port', 'http'], '--port takes a whole number'],
  [['serve', '--host', ''], '--host is empty'],
  [['serve', '--data', '/dev/null/data'], 'Cannot keep data in'],
  [['serve', '--token-file', 'missing'], 'Cannot read the token file "missing"'],
  [['run', 'key', 'true'], 'Give the command after "--"'],
  [['run', '--', 'true'], 'Give the KEY'],
  [['run', 'key', '--shared=no', '--', 'true'], '--shared takes no value'],
  [['run', 'key', '--wait', '30', '--', 'true'], '--wait takes a duration'],
  [['run', 'key', '--sqlite', 'db', '--ttl', '1ms', '--', 'true'], '--ttl must be'],
  [['run', 'key', '--sqlite', 'db', '--shared', '--limit', '2', '--', 'true'], 'limit cannot go with shared'],
  [['run', 'key', '--sqlite', ':memory:', '--', 'true'], '--sqlite needs a file'],
  [['run', 'key', '--sqlite', 'db', '--url', 'unused', '--', 'true'], 'not both'],
  [['run', 'key', '--url', '', '--', 'true'], '--url is empty'],
  [['run', 'key', '--once', '--limit', '2', '--', 'true'], 'cannot go with --limit'],
  [['run', 'key', '--retain', '1h', '--', 'true'], '--retain needs --once'],
  [['run', 'key', '--sqlite', 'db', '--once', '--retain', '31d', '--', 'true'], '--retain must be'],
  [['limit', 'key'], 'Give the cap'],
  [['limit', 'key', '1.5'], 'takes a whole number'],
  [['limit', 'key', 'none', '--for', '1h'], '--for cannot go with'],
  [['poolcounter', '--port', '0'], 'There is no backend'],
  [['status', 'key', '--url', 'unused'], 'needs a token'],
  [['force-release', 'key', '\u001b[2J\n'], 'Unexpected argument "\\u001b[2J\\n"'],
])('the mistake %j gets one line that names it, and exit code 64', async (args, cause) => {
  const { code, stdout, stderr } = await herdlock(args, { cwd: scratchFolder() }).ended;
  expect(stderr).toContain(cause);
  expect(stderr).toMatch(ONE_LINE);
  expect({ code, stdout }).toEqual({ code: 64, stdout: '' });
});

test.each(['status', 'force-release', 'forget'])(
  '%s refuses a SQLite file that is missing, and makes none',
  async (name) => {
    const cwd = scratchFolder();
    const result = await herdlock([name, 'key', '--sqlite', 'typo.db'], { cwd }).ended;
    expect(result).toMatchObject({
      code: 64,
      stdout: '',
      stderr: expect.stringContaining('no file "typo.db"'),
    });
    expect(readdirSync(cwd)).toEqual([]);
  },
);

test.each([
  [['status', 'key'], /Locking in a file needs Node 22\.13/],
  [['poolcounter', '--port', '0', '--fallback', 'sqlite:db'], /needs Node 22\.13/],
])('without node:sqlite, %j advises only what can work', async (args, advice) => {
  const service = args[0] === 'poolcounter' ? await serve() : undefined;
  onTestFinished(() => service?.stop());
  const env = {
    NODE_OPTIONS: '--no-experimental-sqlite',
    HERDLOCK_URL: service?.url,
    HERDLOCK_TOKEN: service?.token,
  };
  const { code, stderr } = await herdlock(args, { cwd: scratchFolder(), env }).ended;
  expect(stderr).toMatch(advice);
  expect(stderr).not.toMatch(/--sqlite|better-sqlite3/);
  expect(code).toBe(64);
});
