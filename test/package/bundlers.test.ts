import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { PORTABLE, STANDALONE } from './entry-points.ts';
import { expectJob, program, wayToService } from './job.ts';
import { emptyProject, project } from './project.ts';
import { bin, node, tool } from './tools.ts';

const esbuild = (...flags) => [bin('esbuild'), 'app.js', '--bundle', '--log-level=warning', ...flags];
const webpack = [bin('webpack'), './app.js', '--target=node', '--mode=production', '--stats=errors-warnings'];
const rollup = [bin('rollup'), 'app.js', '--dir=dist', '--entryFileNames=app.mjs', '--plugin'];
const nodeResolve = `${tool('@rollup/plugin-node-resolve/dist/es/index.js')}={exportConditions:['node']}`;

/** Each has how the program loads the package, the command, and the file in dist that it makes. */
const BUILDS = {
  'esbuild as ESM': [
    'import',
    esbuild('--platform=node', '--format=esm', '--outfile=dist/app.mjs'),
    'app.mjs',
  ],
  'esbuild as minified CommonJS': [
    'require',
    esbuild('--platform=node', '--minify', '--outdir=dist'),
    'app.js',
  ],
  webpack: ['import', webpack, 'main.js'],
  Rollup: ['import', [...rollup, nodeResolve], 'app.mjs'],
  Vite: ['import', [bin('vite'), 'build', '--ssr=app.js', '--logLevel=warn'], 'app.mjs'],
  'bun build': [
    'import',
    [bin('bun'), 'build', 'app.js', '--target=node', '--outfile=dist/app.mjs'],
    'app.mjs',
  ],
};

/** Builds with no warning, and returns a project that has the bundle and nothing else. */
async function bundled(source, command) {
  const app = await project();
  app.write('app.js', source);
  app.write('vite.config.mjs', 'export default { ssr: { noExternal: true } };');
  const { stdout, stderr } = await app.run(command);
  expect(stdout + stderr).not.toMatch(/warn|\(!\)/i);
  const deployed = emptyProject();
  cpSync(join(app.cwd, 'dist'), deployed.cwd, { recursive: true });
  return deployed;
}

test.each(Object.keys(BUILDS))('a bundle from %s runs the job with no node_modules', async (name) => {
  const [by, command, file] = BUILDS[name];
  const deployed = await bundled(program(by), command);
  // Node 20 takes its sockets from ws, and Node 24 has its own.
  for (const major of [20, 24]) await expectJob(deployed, [node(major), file], STANDALONE);
});

test("a bundle for the web needs none of Node's modules, and runs the job", async () => {
  // A page has no process to keep alive or to end, so the program sees to both.
  const source = `${program('import', PORTABLE).trim().slice(0, -1)}.then(() => process.exit());
    setInterval(() => {}, 1000);`;
  const deployed = await bundled(source, esbuild('--platform=browser', '--outdir=dist'));
  await expectJob(deployed, [node(24), 'app.js'], PORTABLE);
});

test("a bundle from webpack looks for a database's driver as it runs", async () => {
  const { proxy } = await wayToService();
  const source = `import { postgres } from 'herdlock/postgres';
    import { createLocks } from 'herdlock';
    const start = async () => createLocks({ backend: postgres({ url: 'postgres://127.0.0.1:${proxy.port}/unused' }) });
    start().catch((error) => console.error(error.message));`;
  const deployed = await bundled(source, webpack);
  const { stderr } = await deployed.start([node(24), 'main.js']).ended;
  expect(stderr).toMatch(/^A Postgres URL needs its driver: run "npm install pg"/);
});
