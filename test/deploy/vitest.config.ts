import { defineConfig } from 'vitest/config';

// Apart from `npm test`, because it installs from the registry.
export default defineConfig({
  test: { testTimeout: 600_000, hookTimeout: 600_000, expect: { poll: { timeout: 120_000 } } },
});
