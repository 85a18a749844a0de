import { spawnSync } from 'node:child_process';
import {
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { unstable_readConfig } from 'wrangler';
import { herdlock, ONE_LINE, scratchFolder, start } from './herdlock.ts';

const FILES = ['.dev.vars', '.gitignore', 'package.json', 'worker.js', 'wrangler.toml'];
const read = (...path) => readFileSync(join(...path), 'utf8');
const init = (cwd, ...args) => herdlock(['init', ...args], { cwd }).ended;

test('each project gets a secret of its own, which is private, ignored by git and not printed', async () => {
  const cwd = scratchFolder();
  const { code, stdout } = await init(cwd);
  expect(code).toBe(0);
  expect(readdirSync(cwd).sort()).toEqual(FILES);
  const [, secret] = /^HERDLOCK_TOKEN=([0-9a-f]{64})\n$/.exec(read(cwd, '.dev.vars'));
  expect(stdout).not.toContain(secret);
  expect(statSync(join(cwd, '.dev.vars')).mode & 0o077).toBe(0);
  spawnSync('git', ['init', '--quiet'], { cwd });
  expect(spawnSync('git', ['check-ignore', '.dev.vars'], { cwd }).status).toBe(0);

  await init(cwd, 'second');
  expect(read(cwd, 'second/.dev.vars')).not.toContain(secret);
});

test("the project is configured as the repository's service is, and names the Node that wrangler needs", async () => {
  const cwd = scratchFolder();
  const { stdout } = await init(cwd);
  const [ours, theirs] = ['.', cwd].map((folder) =>
    unstable_readConfig({ config: join(folder, 'wrangler.toml') }),
  );
  for (const field of [
    'name',
    'compatibility_date',
    'compatibility_flags',
    'durable_objects',
    'exports',
    'observability',
  ]) {
    expect(theirs[field], field).toEqual(ours[field]);
  }
  expect(theirs.observability.enabled).toBe(true);
  const [, node] = /with Node (\S+) or later/.exec(stdout);
  expect(JSON.parse(read('node_modules/wrangler/package.json')).engines.node).toBe(`>=${node}.0`);
});

test.for(FILES)('if %s is there, nothing is written', async (name) => {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, name), '{}');
  const { code, stderr } = await init(cwd);
  expect(stderr).toContain(`it has ${name} already`);
  expect(stderr).toMatch(ONE_LINE);
  expect([code, readdirSync(cwd), read(cwd, name)]).toEqual([64, [name], '{}']);
});

test('a link that leads nowhere counts as a file, so the secret is not written through it', async () => {
  const cwd = scratchFolder();
  symlinkSync('elsewhere', join(cwd, '.dev.vars'));
  expect((await init(cwd)).code).toBe(64);
  expect(readdirSync(cwd)).toEqual(['.dev.vars']);
});

test.for([
  [[''], 'DIR is empty'],
  [['/dev/null/locks'], 'Cannot write the project in "/dev/null/locks"'],
  [['a', 'b'], 'Unexpected argument "b"'],
  [['--force'], 'Unknown option --force'],
])('the mistake %j is named', async ([args, cause]) => {
  const cwd = scratchFolder();
  expect(await init(cwd, ...args)).toEqual({ code: 64, stdout: '', stderr: expect.stringContaining(cause) });
  expect(readdirSync(cwd)).toEqual([]);
});

test.for(['infra/locks', "Ann's $HOME é", '-locks'])('the cd that it prints leads to %j', async (folder) => {
  const cwd = realpathSync(scratchFolder());
  const [cd] = /cd .*/.exec((await init(cwd, '--', folder)).stdout);
  const { stdout } = spawnSync('sh', ['-c', `${cd} && pwd -P`], { cwd, encoding: 'utf8' });
  expect(stdout).toBe(`${join(cwd, folder)}\n`);
});

test('the project takes Herdlock from where the running copy came', async () => {
  const app = realpathSync(scratchFolder());
  const installed = join(app, 'node_modules/herdlock');
  mkdirSync(installed, { recursive: true });
  for (const name of ['dist', 'package.json']) cpSync(name, join(installed, name), { recursive: true });
  const specOf = (folder) => JSON.parse(read(folder, 'package.json')).dependencies.herdlock;
  const { version } = JSON.parse(read('package.json'));

  for (const [spec, expected] of [
    ['github:someone/herdlock#main', 'github:someone/herdlock#main'],
    ['file:vendor/herdlock.tgz', `file:${app}/vendor/herdlock.tgz`],
    ['./vendor/herdlock.tgz', `file:${app}/vendor/herdlock.tgz`],
    ['link:vendor/herdlock', `file:${app}/vendor/herdlock`],
    ['latest', `^${version}`],
    [undefined, `^${version}`],
  ]) {
    writeFileSync(
      join(app, 'package.json'),
      `\ufeff${JSON.stringify({ devDependencies: { herdlock: spec } })}`,
    );
    const cwd = scratchFolder();
    await start(process.execPath, [join(installed, 'dist/cli.js'), 'init'], { cwd }).ended;
    expect(specOf(cwd)).toBe(expected);
  }

  const workspace = join(app, 'packages/web');
  mkdirSync(join(workspace, 'infra'), { recursive: true });
  writeFileSync(
    join(workspace, 'package.json'),
    '{ "dependencies": { "herdlock": "file:../herdlock.tgz" } }',
  );
  await start(process.execPath, [join(installed, 'dist/cli.js'), 'init'], { cwd: join(workspace, 'infra') })
    .ended;
  expect(specOf(join(workspace, 'infra'))).toBe(`file:${app}/packages/herdlock.tgz`);

  const cwd = scratchFolder();
  await init(cwd);
  expect(specOf(cwd)).toBe(`file:${realpathSync('.')}`);
});
