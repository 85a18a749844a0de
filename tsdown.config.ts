import { defineConfig } from 'tsdown';

const shared = { platform: 'neutral', target: 'node20', fixedExtension: false } as const;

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
    deps: { neverBundle: ['#platform', /^node:/, /^cloudflare:/] },
    // Wrangler keeps every function's name in a Worker's bundle, so short names here make users' Workers smaller.
    minify: true,
    sourcemap: true,
    dts: { entry: ['sdk/*.ts'] },
  },
  {
    ...shared,
    // One file with no imports but the runtime's, which workerd loads as it is.
    entry: { worker: 'src/service/worker.ts' },
    tsconfig: 'src/tsconfig.json',
    deps: { neverBundle: [/^cloudflare:/], alwaysBundle: [/^hono/], onlyBundle: false },
    dts: true,
  },
]);
