import { chmodSync, chownSync, mkdirSync, readdirSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, vi } from 'vitest';
import { defaultFolder } from '../../sdk/backends/sqlite/default-file.ts';
import { herdlock } from '../cli/herdlock.ts';
import { serve } from '../support/serve.ts';
import { test } from './file-test.ts';

const TRY = `
  try {
    createLocks();
    const lease = await createLocks().tryAcquire('k', { ttlMs: 3_600_000 });
    say('outcome', lease?.scope ?? 'busy');
  } catch ({ code, message }) {
    say('outcome', code + ': ' + message);
  }`;
const NO_SQLITE = { NODE_OPTIONS: '--no-experimental-sqlite' };

const usersFolder = (folder: string) => join(folder, `herdlock-${process.geteuid()}`);

async function outcomeOf(launch, folder: string, env = {}, script = TRY) {
  const child = launch(script, null, {
    HERDLOCK_TMPDIR: folder,
    HERDLOCK_URL: undefined,
    HERDLOCK_TOKEN: undefined,
    NODE_ENV: undefined,
    ...env,
  });
  await child.exited;
  return { outcome: await child.heard('outcome'), stderr: child.stderr() };
}

test("with nothing set, a user's processes share a private file, and each says so once", async ({
  launch,
  folder,
}) => {
  const { outcome, stderr } = await outcomeOf(launch, folder);
  expect(outcome).toBe('host');
  expect(stderr.trim().split('\n')).toEqual([expect.stringContaining(join(usersFolder(folder), 'locks.db'))]);
  expect(statSync(usersFolder(folder)).mode & 0o777).toBe(0o700);
  expect(await outcomeOf(launch, folder)).toEqual({ outcome: 'busy', stderr });
});

test('the folder does not depend on TMPDIR', ({ folder, onTestFinished }) => {
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('HERDLOCK_TMPDIR', undefined).stubEnv('TMPDIR', folder);
  expect(defaultFolder()).toBe(usersFolder('/tmp'));
});

test.for(['', 'test', 'Development ', '"development"\r'])(
  'under NODE_ENV %j the default file is used',
  async (NODE_ENV, { launch, folder }) => {
    expect((await outcomeOf(launch, folder, { NODE_ENV })).outcome).toBe('host');
  },
);

test('status and force-release look at the default file only where createLocks uses it', async ({
  launch,
  folder,
}) => {
  await outcomeOf(launch, folder);
  const cli = (name, env) => herdlock([name, 'k'], { env: { HERDLOCK_TMPDIR: folder, ...env } }).ended;
  for (const name of ['status', 'force-release']) {
    expect(await cli(name, { HERDLOCK_TOKEN: 't' })).toEqual({
      code: 64,
      stdout: '',
      stderr: expect.stringMatching(/"HERDLOCK_TOKEN" is set.*Give --url/),
    });
  }
  expect((await cli('status')).stdout).toContain('1 holding');
  expect((await cli('force-release')).stdout).toContain('Freed 1 holder');
});

test('HERDLOCK_URL wins, in production too', async ({ launch, folder, onTestFinished }) => {
  const { url, token, stop } = await serve();
  onTestFinished(() => stop());
  const env = { HERDLOCK_URL: url, HERDLOCK_TOKEN: token, NODE_ENV: 'production' };
  expect(await outcomeOf(launch, folder, env)).toEqual({ outcome: 'global', stderr: '' });
});

test('a token that has kept the quotes of its .env file is told so', async ({
  launch,
  folder,
  onTestFinished,
}) => {
  const { url, token, stop } = await serve();
  onTestFinished(() => stop());
  const { outcome } = await outcomeOf(launch, folder, { HERDLOCK_URL: url, HERDLOCK_TOKEN: `"${token}"` });
  expect(outcome).toMatch(/^unauthorized: .*has quotes around it/);
});

test.for([
  [{ NODE_ENV: 'production' }, /^invalid: There is no backend: .*NODE_ENV is "production"/],
  [{ NODE_ENV: 'staging' }, /^invalid: There is no backend: NODE_ENV is "staging".*Set HERDLOCK_URL/],
  [{ NODE_ENV: '"Production"\r' }, /^invalid: There is no backend: NODE_ENV/],
  [{ HERDLOCK_URL: '' }, /^invalid: There is no backend: HERDLOCK_URL is empty/],
  [{ HERDLOCK_URL: ' \r', HERDLOCK_TOKEN: 't' }, /^invalid: There is no backend: HERDLOCK_URL is empty/],
  [{ HERDLOCK_TOKEN: '' }, /^invalid: There is no backend: "HERDLOCK_TOKEN" is set/],
  [{ HERDLOK_URL: 'http://127.0.0.1', HERDLOCK_TOKEN: 't' }, /^invalid: .*"HERDLOCK_TOKEN" is set/],
  [{ HERDLOCK_URI: 'redis://127.0.0.1' }, /^invalid: .*"HERDLOCK_URI" is set/],
  [{ 'herdlock_url ': 'redis://127.0.0.1' }, /^invalid: .*"herdlock_url " is set/],
  [{ '\ufeffHERDLOCK_URL': 'redis://127.0.0.1' }, /^invalid: .*HERDLOCK_URL" is set/],
  [NO_SQLITE, /^invalid: There is no backend: .*Node 22\.13/],
  [{ HERDLOCK_URL: 'http://127.0.0.1' }, /^invalid: .*HERDLOCK_TOKEN/],
  [{ HERDLOCK_URL: '"http://127.0.0.1"', HERDLOCK_TOKEN: 't' }, /^invalid: HERDLOCK_URL .*no quotes/],
])('with %j there is no default file', async ([env, refusal], { launch, folder }) => {
  expect(await outcomeOf(launch, folder, env)).toEqual({
    outcome: expect.stringMatching(refusal),
    stderr: '',
  });
  expect(readdirSync(folder)).toEqual([]);
});

const UNSAFE_FOLDERS = {
  'open to others': (path) => mkdirSync(path) ?? chmodSync(path, 0o777),
  'a link': (path) => mkdirSync(`${path}-target`, 0o700) ?? symlinkSync(`${path}-target`, path),
  'a file': (path) => writeFileSync(path, '', { mode: 0o600 }),
  ...(process.geteuid() === 0 && {
    "another user's": (path) => mkdirSync(path, 0o700) ?? chownSync(path, 65534, 65534),
  }),
};

test.for(Object.keys(UNSAFE_FOLDERS))(
  'a folder that is %s is refused by name',
  async (kind, { launch, folder }) => {
    UNSAFE_FOLDERS[kind](usersFolder(folder));
    expect((await outcomeOf(launch, folder)).outcome).toContain(
      `invalid: Cannot keep locks in "${usersFolder(folder)}"`,
    );
  },
);

test('without node:sqlite the entry point loads, and { path } says what to do', async ({
  launch,
  folder,
}) => {
  const script = `
    const { sqlite } = await importSdk('sqlite.ts');
    try { sqlite({ path: 'locks.db' }); } catch ({ code, message }) { say('outcome', code + ': ' + message); }`;
  expect((await outcomeOf(launch, folder, NO_SQLITE, script)).outcome).toMatch(
    /^invalid: .*Node 22.*better-sqlite3/,
  );
});
