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
      'local-backend/node': 'sdk/backends/sqlite/default-file.ts',
      'local-backend/none': 'sdk/backends/local-backend.ts',
    },
    // The user's runtime or bundler resolves the imports that start with #, by export condition.
    deps: { neverBundle: [/^#/, /^node:/, /^cloudflare:/], onlyBundle: ['hono'] },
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
