import { defineConfig } from 'vitest/config';

// Apart from `npm test`, because it needs the registry, and takes the committed state for the install from git.
export default defineConfig({ test: { testTimeout: 600_000, expect: { poll: { timeout: 60_000 } } } });
