// Follows docs/deployment.md as a new user would, with nothing but the packed package.
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, expect, test } from 'vitest';
import { start } from '../cli/herdlock.ts';
import { docBlocks } from '../support/doc-blocks.ts';
import { HOUR_MS, routes } from '../support/wire.ts';

const root = fileURLToPath(new URL('../..', import.meta.url));
const scratch = mkdtempSync(join(tmpdir(), 'herdlock-deploy-'));
const project = join(scratch, 'locks');
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

const env = {
  // Without what npm sets for this script, so that each install is a stranger's.
  ...Object.fromEntries(
    Object.keys(process.env)
      .filter((name) => /^npm_(package|lifecycle|config_local_prefix)|^NODE_PATH$/.test(name))
      .map((name) => [name, undefined]),
  ),
  WRANGLER_SEND_METRICS: 'false',
  CLOUDFLARE_CF_FETCH_ENABLED: 'false',
  WRANGLER_REGISTRY_PATH: join(scratch, 'registry'),
  NO_COLOR: '1',
};

async function run(cwd, program, ...args) {
  const { code, stdout, stderr } = await start(program, args, { cwd, env }).ended;
  expect(code, stdout + stderr).toBe(0);
  return stdout;
}

/** Runs `wrangler dev` until the test ends, and returns its address. */
async function dev(cwd, program, ...args) {
  const ports = ['--ip', '127.0.0.1', '--port', '0', '--inspector-port', '0'];
  const { printed } = start(program, [...args, ...ports], { cwd, env });
  return (await printed(/Ready on (http:\S+)/))[1];
}

/** One caller waits on a socket for another, through the installed SDK. */
async function expectToLock(url, token) {
  const { createLocks, edge } = createRequire(join(project, 'package.json'))('herdlock');
  const locks = createLocks({ backend: edge({ url, token, timeoutMs: 60_000 }) });
  const first = await locks.acquire('deployed', { ttlMs: HOUR_MS });
  const second = await locks.acquire('deployed', { waitMs: 120_000, onQueued: () => void first.release() });
  expect(second.fence).toBeGreaterThan(first.fence);
  await locks.close();
  expect(await routes(url, token).raw('/v1/keys')).toMatchObject({ code: 200 });
  expect(await routes(url, 'wrong').status('deployed')).toMatchObject({ status: 'unauthorized' });
}

test('init leads from an empty folder to a deployment', async () => {
  const packed = await run(scratch, 'npm', 'pack', '--silent', '--ignore-scripts', root);
  const tarball = join(scratch, packed.trim().split('\n').at(-1));
  await run(scratch, 'npm', 'install', '--no-audit', '--no-fund', '--prefix', '.', tarball);
  // The project is often made inside an application, whose own Worker it must not deploy.
  writeFileSync(join(scratch, 'wrangler.jsonc'), '{ "name": "the-application", "main": "missing.js" }');

  const advice = await run(scratch, 'npx', '--no', 'herdlock', 'init', 'locks');
  const [, ...documented] = docBlocks('docs/deployment.md')[0]
    .code.trim()
    .split(/ *(?:#.*)?\n| *#.*/)
    .filter(Boolean);
  expect(advice.match(/(?<=^ {2})\S.*/gm)).toEqual(documented);
  rmSync(join(scratch, 'node_modules'), { recursive: true });

  await run(project, 'npm', 'install', '--no-audit', '--no-fund');
  expect(await run(project, 'npm', 'run', 'deploy', '--', '--dry-run')).toMatch(/LOCKS \(LockObject\)/);
  const [, token] = /=(\w+)/.exec(readFileSync(join(project, '.dev.vars'), 'utf8'));
  await expectToLock(await dev(project, 'npm', 'run', 'dev', '--'), token);
});

test('the docs come with the package, and so does every page and example that they link to', () => {
  const installed = join(project, 'node_modules/herdlock');
  expect(readdirSync(join(installed, 'docs'))).toEqual(readdirSync(join(root, 'docs')));
  const links = readFileSync(join(installed, 'README.md'), 'utf8').matchAll(/\]\((?!https?:)([^)#]+)/g);
  expect([...links].map(([, path]) => path).filter((path) => !existsSync(join(installed, path)))).toEqual([]);
});

const blockUnder = (heading, language) =>
  docBlocks('docs/deployment.md').find((block) => block.heading === heading && block.language === language)
    .code;

test.for([
  [
    'If your Worker has migrations',
    '2024-09-23',
    '[[migrations]]\ntag = "v1"\nnew_sqlite_classes = ["Counter"]',
  ],
  ['If it has none', '2026-12-08', '[exports.Counter]\ntype = "durable-object"\nstorage = "sqlite"'],
])(
  'the service joins a Worker as "%s" says, with the compatibility date %s',
  async ([heading, date, declaration]) => {
    // Beside the project's node_modules, which spares another install.
    const app = mkdtempSync(join(project, 'app-'));
    const config = [
      `name = "app"\nmain = "index.ts"\ncompatibility_date = "${date}"`,
      blockUnder('Inside your own Worker', 'toml'),
      '[[durable_objects.bindings]]\nname = "COUNTER"\nclass_name = "Counter"',
      declaration,
      blockUnder(heading, 'toml'),
    ];
    writeFileSync(join(app, 'wrangler.toml'), config.join('\n'));
    writeFileSync(
      join(app, 'index.ts'),
      `${blockUnder('Inside your own Worker', 'ts')}export class Counter {}`,
    );
    writeFileSync(join(app, '.dev.vars'), 'HERDLOCK_TOKEN=the-secret');

    const wrangler = [join(project, 'node_modules/.bin/wrangler'), '--config', 'wrangler.toml'];
    await run(app, ...wrangler, 'deploy', '--dry-run');
    const url = await dev(app, ...wrangler, 'dev');
    expect(await (await fetch(url)).text()).toBe('The rest of your application');
    await expectToLock(`${url}/locks`, 'the-secret');
  },
);
