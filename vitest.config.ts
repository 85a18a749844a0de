import { cloudflareTest } from '@cloudflare/vitest-plugin';
import { defineConfig } from 'vitest/config';

// Generous, because these only end a test that hangs: no test measures speed.
const patience = {
  testTimeout: 60_000,
  hookTimeout: 60_000,
  expect: { poll: { timeout: 20_000, interval: 20 } },
};

// It keeps every core busy. Beside it, other tests' services would fall silent for long enough to count as down.
const SATURATING = 'test/sdk/busy-service.test.ts';

export default defineConfig({
  test: {
    maxWorkers: 2,
    globalSetup: 'test/stores/skip-notice.ts',
    projects: [
      {
        ssr: { resolve: { conditions: ['herdlock-source', 'node'] } },
        test: {
          name: 'node',
          include: ['test/**/*.test.ts', 'examples/**/*.test.ts'],
          exclude: ['test/workerd/**', 'test/package/**', 'test/deploy/**', SATURATING],
          ...patience,
        },
      },
      {
        ssr: { resolve: { conditions: ['herdlock-source', 'node'] } },
        test: { name: 'alone', include: [SATURATING], sequence: { groupOrder: 1 }, ...patience },
      },
      {
        ssr: { resolve: { conditions: ['herdlock-source', 'node'] } },
        test: {
          // The tests of the protocol run on `herdlock serve` above, and here on what Cloudflare runs.
          name: 'protocol-on-workerd',
          include: ['test/service/**/*.test.ts', 'test/access/**/*.test.ts'],
          env: { HERDLOCK_TEST_HOST: 'workerd' },
          ...patience,
        },
      },
      {
        plugins: [
          cloudflareTest({
            wrangler: { configPath: './wrangler.toml' },
            miniflare: { bindings: { HERDLOCK_TOKEN: 'test-token' } },
          }),
        ],
        test: { name: 'workerd', include: ['test/workerd/**/*.test.ts'], ...patience },
      },
    ],
  },
});
