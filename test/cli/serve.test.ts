import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { WebSocket } from 'ws';
import { curlSpy } from '../support/curl-spy.ts';
import { CLI } from '../support/serve.ts';
import { herdlock, isRunning, ONE_LINE, scratchFolder, start, tryLock } from './herdlock.ts';
import { served } from './served.ts';

async function pasteCurl(server, env) {
  const [command] = await server.printed(/printf .*\n.*curl .*\n/);
  const { PATH, seenArguments } = curlSpy();
  const { stdout } = await start('sh', ['-c', command], { env: { ...env, PATH, no_proxy: '*' } }).ended;
  expect(seenArguments()).not.toMatch(/Bearer/);
  expect(JSON.parse(stdout)).not.toHaveProperty('id');
  return JSON.parse(stdout);
}

test('with no token set, it keeps a private one and prints a curl command that works as pasted', async () => {
  const cwd = join(scratchFolder(), `it's a "$long" ${'path '.repeat(25)}`);
  mkdirSync(cwd);
  const tokenFile = join(cwd, '.herdlock', 'token');
  const first = herdlock(['serve', '--port', '0'], { cwd });
  expect(await pasteCurl(first)).toMatchObject({ status: 'locked', key: 'hello' });
  expect(statSync(tokenFile).mode & 0o777).toBe(0o600);
  const token = readFileSync(tokenFile, 'utf8').trim();
  first.child.kill('SIGINT');
  expect(await first.ended).toMatchObject({ code: 0, stdout: expect.not.stringContaining(token) });

  const [json] = await herdlock(['serve', '--port', '0', '--json'], { cwd }).printed(/^\{.*\n/m);
  expect(await tryLock({ url: JSON.parse(json).url, token })).toBe('locked');
});

test.each([
  ['a variable', 'OTHER=1\nHERDLOCK_TOKEN="s3cret"\n'],
  ['several secrets', ', new-s3cret, old-s3cret\r\n'],
  ['UTF-16', Buffer.from('\ufeffs3cret\r\n', 'utf16le')],
])('the curl command works as pasted when the token file holds %s', async (_, content) => {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, "it's"), content);
  const server = herdlock(['serve', '--port', '0', '--token-file', "it's"], { cwd });
  expect(await pasteCurl(server)).toMatchObject({ status: 'locked' });
  expect(server.output.stdout).not.toContain('s3cret');
});

test('a token that the user gave is in no output, argument or file', async () => {
  const cwd = scratchFolder();
  const env = { HERDLOCK_TOKEN: 'new-s3cret,old-s3cret' };
  const server = herdlock(['serve', '--port', '0', '--data', '.'], { cwd, env });
  expect(await pasteCurl(server, env)).toMatchObject({ status: 'locked' });
  const files = readdirSync(cwd, { recursive: true, withFileTypes: true }).filter((file) => file.isFile());
  const places = [
    JSON.stringify(server.output),
    execFileSync('ps', ['-ww', '-o', 'args=', '-p', `${server.child.pid}`], { encoding: 'utf8' }),
    ...files.map((file) => readFileSync(join(file.parentPath, file.name), 'latin1')),
  ];
  expect(places.filter((text) => text.includes('s3cret'))).toEqual([]);
});

test('after a SIGKILL of its group it starts again on the same folder and port, with its leases', async () => {
  const first = await served();
  expect(await tryLock(first)).toBe('locked');
  await first.kill('SIGKILL');
  expect(await tryLock(await served(first))).toBe('timeout');
});

test('of several started at once on one folder, exactly one serves', async () => {
  const dataDir = scratchFolder();
  const results = await Promise.allSettled([1, 2, 3].map(() => served({ dataDir })));
  const refusals = results.flatMap((result) => result.reason?.message ?? []);
  expect(refusals).toEqual(Array(2).fill(expect.stringMatching(/69: .* is in use by another/)));
});

test('a port in use gets one line', async () => {
  const { port } = await served();
  const { code, stderr } = await herdlock(['serve', '--port', `${port}`], { cwd: scratchFolder() }).ended;
  expect(stderr).toMatch(ONE_LINE);
  expect(stderr).toContain(`Port ${port} on 127.0.0.1 is in use`);
  expect(code).toBe(69);
});

test.each(['SIGINT', 'SIGTERM'])('%s stops it although a socket is open', async (signal) => {
  const service = await served();
  const socket = new WebSocket(`${service.url}/v1/socket?key=open`, {
    headers: { authorization: `Bearer ${service.token}` },
  });
  await once(socket, 'open');
  process.kill(service.pid, signal);
  await once(socket, 'close');
  await expect.poll(() => isRunning(service.pid)).toBe(false);
});

test('it serves with no other package installed, and startService names the one that it needs', async () => {
  const cwd = scratchFolder();
  for (const name of ['dist', 'package.json']) cpSync(name, join(cwd, name), { recursive: true });
  const run = (...args) => start(process.execPath, args, { cwd, env: { NODE_PATH: undefined } });
  expect(await pasteCurl(run('dist/cli.js', 'serve', '--port', '0'))).toMatchObject({ status: 'locked' });
  const script = "import('herdlock/testing').then((testing) => testing.startService())";
  expect((await run('-e', script).ended).stderr).toContain('npm install --save-dev miniflare');
});

test('a Node without node:sqlite is refused by name, with the version that has it', async () => {
  const cwd = scratchFolder();
  const { code, stderr } = await start(process.execPath, ['--no-experimental-sqlite', CLI, 'serve'], { cwd })
    .ended;
  expect(stderr).toMatch(ONE_LINE);
  expect(stderr).toContain(`Node ${process.versions.node} lacks. Upgrade to Node 22.13`);
  expect(code).toBe(69);
  expect(readdirSync(cwd)).toEqual([]);
});

test('with --json, every line is JSON with a time, a failure to start too', async () => {
  const cwd = scratchFolder();
  const server = herdlock(['serve', '--port', '0', '--json'], { cwd });
  const { url } = JSON.parse((await server.printed(/^\{.*\n/m))[0]);
  await tryLock({ url, token: 'wrong' });
  const second = await herdlock(['serve', '--port', '0', '--json'], { cwd }).ended;
  server.child.kill('SIGINT');
  const { stdout, stderr } = await server.ended;
  const lines = `${stdout}${stderr}${second.stdout}${second.stderr}`
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  expect(lines.map(({ event }) => event).filter((event) => event !== 'warning')).toEqual([
    'serving',
    'refused',
    'error',
  ]);
  for (const { time } of lines) expect(Date.parse(time)).toBeGreaterThan(0);
  expect(second.code).toBe(69);
});
