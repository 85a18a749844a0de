import { defineConfig } from 'vitest/config';

// Apart from `npm test`, because it needs the registry, and takes the committed state for the install from git.
export default defineConfig({
  test: {
    globalSetup: './pack.ts',
    maxWorkers: 2,
    testTimeout: 600_000,
    hookTimeout: 600_000,
    expect: { poll: { timeout: 120_000 } },
  },
});
