import { readFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { defineConfig, type Rolldown } from 'tsdown';

const shared = { platform: 'neutral', target: 'node20', fixedExtension: false } as const;

/** Bundles the board's page as it is written. The suffix keeps tsdown from treating it as CSS or a script. */
const textModules: Rolldown.Plugin = {
  name: 'text-modules',
  resolveId: (source, importer = '') =>
    /\.(html|css|browser\.js)$/.test(source) ? `${relative('.', join(dirname(importer), source))}.txt` : null,
  load: (id) => (id.endsWith('.txt') ? readFileSync(id.slice(0, -'.txt'.length), 'utf8') : null),
};

export default defineConfig([
  {
    ...shared,
    entry: {
      index: 'sdk/index.ts',
      pool: 'sdk/pool.ts',
      sqlite: 'sdk/sqlite.ts',
      testing: 'sdk/testing.ts',
      cli: 'cli/main.ts',
      'run-guard': 'cli/run/guard.ts',
      'platform/node': 'sdk/platform/node.ts',
      'platform/web': 'sdk/platform/web.ts',
      'platform/workerd': 'sdk/platform/workerd.ts',
    },
    // The user's runtime or bundler resolves #platform, by export condition.
    deps: { neverBundle: ['#platform', /^node:/, /^cloudflare:/], onlyBundle: ['hono'] },
    // Wrangler keeps every function's name in a Worker's bundle, so short names here make users' Workers smaller.
    minify: true,
    inputOptions: { optimization: { inlineConst: { mode: 'all', pass: 3 } } },
    sourcemap: true,
    banner: { dts: '/// <reference lib="esnext.disposable" />' },
    dts: { entry: ['sdk/*.ts'] },
  },
  {
    ...shared,
    // One file with no imports but the runtime's, which workerd loads as it is.
    entry: { worker: 'src/service/worker.ts' },
    tsconfig: 'src/tsconfig.json',
    plugins: [textModules],
    copy: { from: 'node_modules/hono/LICENSE', to: 'dist/licenses/hono' },
    deps: { neverBundle: [/^cloudflare:/], alwaysBundle: [/^hono/], onlyBundle: false },
    dts: true,
  },
]);
