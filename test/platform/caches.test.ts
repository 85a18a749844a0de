import { expect, onTestFinished, test, vi } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { uncached } from '../../sdk/platform/uncached.ts';
import { platform as web } from '../../sdk/platform/web.ts';
import { bundleWorker, runBesideService } from '../support/bundle-worker.ts';
import { serve } from '../support/serve.ts';

test("every request through a user's own fetch opts out of its cache", async () => {
  const service = await serve();
  onTestFinished(() => service.stop());
  const modes = new Set();
  const own = (url, init) => modes.add(init.cache) && fetch(url, init);
  const { url, token } = service;
  await using locks = createLocks({ backend: edge({ url, token, fetch: own, timeoutMs: 30_000 }) });
  await locks.withLock('k', () => locks.inspect('k'));
  expect([...modes]).toEqual(['no-store']);
});

test("only a browser's POST goes without the option, which would cost it a preflight", async () => {
  const modeOf = (method) => uncached(async (_, init) => init.cache, web)('https://locks.test', { method });
  expect(await modeOf('POST')).toBe('no-store');
  vi.stubGlobal('isSecureContext', true);
  onTestFinished(() => vi.unstubAllGlobals());
  expect([await modeOf('POST'), await modeOf('GET')]).toEqual([undefined, 'no-store']);
});

test('a Worker whose fetch is too old for the cache option still takes a lock', async () => {
  const script = await bundleWorker('test/platform/old-worker.ts');
  const worker = { script, compatibilityDate: '2024-01-01', serviceBindings: { HERDLOCK: 'herdlock' } };
  const { miniflare, url } = await runBesideService(worker, 'the-token');
  onTestFinished(() => miniflare.dispose());
  expect(await (await fetch(url)).text()).toBe('global');
});
