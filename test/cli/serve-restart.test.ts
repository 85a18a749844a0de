import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { TESTED_WORKERD } from '../../cli/serve/checks.ts';
import { createLocks, edge } from '../../sdk/index.ts';
import { reservePort } from '../support/reserve-port.ts';
import { scratchFolder, start } from './herdlock.ts';
import { killWorkerd, LONG_MS, served, workerdOf } from './served.ts';

const workerd = createRequire(import.meta.url)('workerd');

/** Runs `serve` from a copy of the package whose workerd is a shell script, which counts its starts in `$n`. */
function serveOn(script, { version = workerd.version, port = 0 } = {}) {
  const cwd = scratchFolder();
  for (const name of ['dist', 'package.json']) cpSync(name, join(cwd, name), { recursive: true });
  const [peer, binary, starts] = ['node_modules/workerd', 'workerd', 'starts'].map((name) => join(cwd, name));
  mkdirSync(peer, { recursive: true });
  writeFileSync(join(peer, 'index.js'), `module.exports = ${JSON.stringify({ default: binary, version })};`);
  writeFileSync(binary, `#!/bin/sh\necho >> "$STARTS"; n=$(wc -l < "$STARTS")\n${script}\n`, { mode: 0o755 });
  const env = { STARTS: starts, REAL: workerd.default };
  const server = start(process.execPath, ['dist/cli.js', 'serve', '--port', `${port}`, '--data', '.'], {
    cwd,
    env,
  });
  return { ...server, dataDir: cwd, starts: () => readFileSync(starts, 'utf8').length };
}

test('a workerd that dies is started again on its port, and a client keeps its lease', async () => {
  const service = await served();
  const locks = createLocks({ backend: edge({ url: service.url, token: service.token }) });
  onTestFinished(() => locks.close());
  const lease = await locks.acquire('kept', { ttlMs: LONG_MS });
  await killWorkerd(service);
  await killWorkerd(service);
  expect(await service.acquire('kept')).toMatchObject({ status: 'timeout' });
  expect(await lease.release()).toBe(true);
  expect(service.output().match(/serving at/g)).toHaveLength(1);
  await expect(served({ dataDir: service.dataDir })).rejects.toThrow(`process ${workerdOf(service)}`);
});

test('a workerd that never starts is tried once', async () => {
  const server = serveOn('exit 3');
  expect(await server.ended).toMatchObject({
    code: 69,
    stderr: expect.stringContaining('workerd could not start (exit code 3)'),
  });
  expect(server.starts()).toBe(1);
});

test('a workerd that no longer starts is given up', async () => {
  const server = serveOn('[ $n -eq 1 ] && exec "$REAL" "$@"; exit 3');
  await server.printed(/serving at/);
  process.kill(workerdOf(server), 'SIGKILL');
  expect(await server.ended).toMatchObject({
    code: 69,
    stderr: expect.stringContaining('could not start in 5 tries'),
  });
  expect(server.starts()).toBe(6);
});

test('after --port 0, the next workerd is given the port that the first one got', async () => {
  const server = serveOn('[ $n -eq 1 ] && exec "$REAL" "$@"; echo "$@"; exit 3');
  const [, address] = await server.printed(/serving at http:\/\/(\S+)\n/);
  process.kill(workerdOf(server), 'SIGKILL');
  const [, asked] = await server.printed(/--socket-addr=http=(\S+) /);
  expect(asked).toBe(address);
});

test('it outlasts starts that fail, and a signal then stops it cleanly', async () => {
  const server = serveOn('[ $n -eq 2 -o $n -eq 3 ] && exit 3; exec "$REAL" "$@"', {
    port: await reservePort(),
  });
  const [, url] = await server.printed(/serving at (\S+)\n/);
  process.kill(workerdOf(server), 'SIGKILL');
  await expect.poll(server.starts).toBe(4);
  await expect.poll(() => fetch(`${url}/healthz`)).toMatchObject({ status: 200 });
  process.kill(-server.child.pid, 'SIGTERM');
  expect(await server.ended).toMatchObject({ code: 0 });
});

test('an untested version of workerd gets a warning, and serves', async () => {
  const server = serveOn('exec "$REAL" "$@"', { version: '1.20990101.0' });
  await server.printed(/serving at/);
  await server.printed(/workerd 1\.20990101\.0 is untested.* workerd@1\./);
});

test('the version that these tests run on counts as tested, and the docs name each that does', () => {
  expect(TESTED_WORKERD).toContain(workerd.version);
  for (const version of TESTED_WORKERD) expect(readFileSync('docs/deployment.md', 'utf8')).toContain(version);
});
