import { fileURLToPath } from 'node:url';
import { convertV4MiniflareOptions, Miniflare } from 'miniflare';
import { Rolldown } from 'tsdown';
import { expect, onTestFinished, test } from 'vitest';
import { serve } from '../support/serve.ts';

/** worker.ts and the built package in one file, as a bundler for that runtime resolves them. */
async function bundle(condition) {
  const { output } = await Rolldown.build({
    input: fileURLToPath(new URL('worker.ts', import.meta.url)),
    resolve: { conditionNames: [condition, 'import', 'default'] },
    external: [/^node:/, /^cloudflare:/],
    write: false,
  });
  return output[0];
}

test('bundled for a browser, the pool imports nothing', async () => {
  expect((await bundle('browser')).imports).toEqual([]);
});

test("in a Worker, the pools of concurrent requests share their guard's limit", async () => {
  const service = await serve();
  onTestFinished(service.stop);
  const { code, imports } = await bundle('workerd');
  expect(imports).toEqual(['cloudflare:workers']);
  const miniflare = new Miniflare(
    convertV4MiniflareOptions({
      modules: true,
      script: code,
      compatibilityDate: '2026-12-01',
      bindings: { HERDLOCK_URL: service.url, HERDLOCK_TOKEN: service.token },
      cf: false,
    }),
  );
  onTestFinished(() => miniflare.dispose());
  const url = await miniflare.ready;
  const replies = await Promise.all([1, 2, 3].map(async () => (await fetch(url)).json()));
  expect(replies.flat()).toEqual(Array(12).fill(1));
});
