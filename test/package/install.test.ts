import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { serve } from '../support/serve.ts';

const root = fileURLToPath(new URL('../..', import.meta.url));
const scratch = mkdtempSync(join(tmpdir(), 'herdlock-package-'));
const service = await serve();
afterAll(async () => {
  await service.stop();
  rmSync(scratch, { recursive: true, force: true });
});

// Without what npm sets for this script, so that each install is a stranger's.
const plainEnv = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^npm_(package|lifecycle|config_local_prefix)|^NODE_PATH$/.test(name),
  ),
);

function project(name, env = plainEnv) {
  const cwd = join(scratch, name);
  mkdirSync(cwd);
  writeFileSync(join(cwd, 'package.json'), '{ "private": true }');
  const run = (command, ...args) =>
    execFileSync(command, args, { cwd, env, encoding: 'utf8', stdio: 'pipe' });
  const install = (...packages) =>
    run('npm', 'install', '--no-audit', '--no-fund', '--allow-git=all', ...packages);
  return { cwd, env, run, install };
}

const tools = project('tools');
tools.install(`node-${process.platform}-${process.arch}@20`);
const node20Folder = join(tools.cwd, 'node_modules', `node-${process.platform}-${process.arch}`, 'bin');
const node20Env = { ...plainEnv, PATH: node20Folder + delimiter + process.env.PATH };
const tarball = join(
  tools.cwd,
  tools.run('npm', 'pack', '--silent', '--ignore-scripts', root).trim().split('\n').at(-1),
);

const useLocks = ({ url, token }) => `
  const backends = [edge({ url: '${url}', token: '${token}' }), edge({ url: '${url}', token: '${token}', transport: 'websocket' }), memory()];
  Promise.all(backends.map((backend) => createLocks({ backend }).withLock('installed', (lease) => lease.scope)))
    .then((scopes) => console.log(process.versions.node.split('.')[0], scopes.join(), typeof createPool, typeof sqlite));
`;
const ENTRIES = {
  herdlock: 'createLocks, edge, memory',
  'herdlock/pool': 'createPool',
  'herdlock/sqlite': 'sqlite',
};
const header = (line) => Object.entries(ENTRIES).map(line).join('\n');
const scripts = {
  'by-import.mjs': header(([entry, names]) => `import { ${names} } from '${entry}';`),
  'by-require.cjs': header(([entry, names]) => `const { ${names} } = require('${entry}');`),
};

test.each([
  ['npm pack', tarball],
  ['a git URL', `git+${pathToFileURL(root)}`],
])('installed from %s, it takes a lock by import and by require, on Node 20 and 24', (name, source) => {
  const app = project(name, node20Env);
  app.install(source);
  expect(readdirSync(join(app.cwd, 'node_modules')).filter((each) => each[0] !== '.')).toEqual(['herdlock']);
  for (const [file, head] of Object.entries(scripts)) {
    writeFileSync(join(app.cwd, file), head + useLocks(service));
    expect(app.run('node', file)).toBe('20 global,global,process function function\n');
    expect(app.run(process.execPath, file)).toMatch(/^\d+ global,global,process function function\n$/);
  }
});

test('herdlock serve runs from an install on Node 20', async () => {
  const { devDependencies } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  const app = project('server', { ...node20Env, HERDLOCK_TOKEN: 'installed-token' });
  app.install(tarball, `workerd@${devDependencies.workerd}`);
  const server = spawn(join(app.cwd, 'node_modules/.bin/herdlock'), ['serve', '--port', '0'], app);
  onTestFinished(async () => void (server.kill() && (await once(server, 'close'))));
  let output = '';
  server.stdout.on('data', (text) => {
    output += text;
  });
  await expect.poll(() => output).toMatch(/serving at \S+\n/);

  const url = /serving at (\S+)/.exec(output)[1];
  writeFileSync(
    join(app.cwd, 'app.mjs'),
    scripts['by-import.mjs'] + useLocks({ url, token: 'installed-token' }),
  );
  expect(app.run('node', 'app.mjs')).toMatch(/^20 global,global,process/);
});
