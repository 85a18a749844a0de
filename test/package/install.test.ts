import { readdirSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, inject, test } from 'vitest';
import { emptyProject } from './project.ts';
import { node, ROOT } from './tools.ts';

const ON_NODE_20 = { PATH: dirname(node(20)) + delimiter + process.env.PATH };

async function installed(...packages: string[]) {
  const app = emptyProject();
  await app.run(['npm', 'install', '--no-audit', '--no-fund', '--allow-git=all', ...packages], ON_NODE_20);
  return app;
}

async function scopeOfALock(app, backend: string) {
  const script = `const { createLocks, edge, memory } = require('herdlock');
    createLocks({ backend: ${backend} }).withLock('installed', (lease) => console.log(lease.scope));`;
  return (await app.run([node(20), '--eval', script])).stdout.trim();
}

test.each([
  ['npm pack', inject('tarball')],
  ['a git URL', `git+${pathToFileURL(ROOT)}`],
])('installed from %s on Node 20, it brings no other package and takes a lock', async (_, source) => {
  const app = await installed(source);
  expect(readdirSync(join(app.cwd, 'node_modules')).filter((each) => each[0] !== '.')).toEqual(['herdlock']);
  expect(await scopeOfALock(app, 'memory()')).toBe('process');
});

test('it installs beside old releases of its peers, and refuses one by name when it needs it', async () => {
  const old = ['redis@4', 'ioredis@4', 'mysql2@2', 'miniflare@4', 'hono@3'];
  const app = await installed('--ignore-scripts', ...old, inject('tarball'));
  const script = `for (const use of [
      () => require('herdlock/redis').redis({ url: 'redis://127.0.0.1' }),
      () => require('herdlock/mysql').mysql({ url: 'mysql://127.0.0.1/app' }),
      () => require('herdlock/testing').startService(),
    ]) Promise.resolve().then(use).catch((error) => console.log(error.message));`;
  const { stdout } = await app.run([node(24), '--eval', script]);
  for (const name of ['ioredis 4', 'mysql2 2', 'miniflare 4'])
    expect(stdout).toMatch(RegExp(`${name}\\S+ is too old`));
});

test('herdlock serve runs from an install, and tells Node 20 what it needs', async () => {
  const app = await installed(inject('tarball'));
  const old = app.start(['node_modules/.bin/herdlock', 'serve'], ON_NODE_20);
  await expect.poll(() => old.printed.stderr).toContain('Upgrade to Node 22.13');
  const { printed } = app.start([node(22), 'node_modules/.bin/herdlock', 'serve', '--port', '0'], {
    HERDLOCK_TOKEN: 'installed-token',
  });
  const address = () => /serving at (\S+)\n/.exec(printed.stdout + printed.stderr)?.[1];
  await expect.poll(address).toBeDefined();
  expect(await scopeOfALock(app, `edge({ url: '${address()}', token: 'installed-token' })`)).toBe('global');
});
