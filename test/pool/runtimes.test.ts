import { fileURLToPath } from 'node:url';
import { Rolldown } from 'tsdown';
import { expect, onTestFinished, test } from 'vitest';
import { bundleWorker, runBesideService } from '../support/bundle-worker.ts';

test('bundled for a browser, the pool imports nothing', async () => {
  const { output } = await Rolldown.build({
    input: fileURLToPath(new URL('worker.ts', import.meta.url)),
    resolve: { conditionNames: ['browser', 'import', 'default'] },
    external: [/^node:/, /^cloudflare:/],
    write: false,
  });
  expect(output[0].imports).toEqual([]);
});

test("in a Worker, the pools of concurrent requests share their guard's limit", async () => {
  const script = await bundleWorker('test/pool/worker.ts');
  const worker = { script, bindings: { TOKEN: 'secret' }, serviceBindings: { SERVICE: 'herdlock' } };
  const { miniflare, url, logs } = await runBesideService(worker, 'secret');
  onTestFinished(() => miniflare.dispose());
  const replies = await Promise.all([1, 2, 3].map(async () => (await fetch(url)).json()));
  expect(replies.flat()).toEqual(Array(12).fill(1));
  expect(logs).toEqual([]);
});
