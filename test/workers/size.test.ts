import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { bundleWorker } from '../support/bundle-worker.ts';

test('a Worker with createLocks and edge is at most 36 KiB gzipped, and imports nothing of Node', async () => {
  const script = await bundleWorker('test/workers/smallest.ts', '--minify');
  expect(script).toContain('acquire-for-');
  expect(script).not.toMatch(/["'`]node:/);
  expect(gzipSync(script).length).toBeLessThanOrEqual(36 * 1024);
});
