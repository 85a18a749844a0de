import { expect, onTestFinished, test } from 'vitest';
import { bundleWorker, runBesideService } from '../support/bundle-worker.ts';

test("a Worker's requests take turns through one manager, which refuses to list them", async () => {
  const script = await bundleWorker('test/web-locks/worker.ts');
  const worker = { script, bindings: { TOKEN: 'secret' }, serviceBindings: { SERVICE: 'herdlock' } };
  const { miniflare, url, logs } = await runBesideService(worker, 'secret');
  onTestFinished(() => miniflare.dispose());
  const replies = await Promise.all([1, 2, 3, 4, 5].map(async () => (await fetch(url)).json()));
  expect(replies.sort()).toEqual([1, 2, 3, 4, 5].map((count) => [count, 'NotSupportedError']));
  expect(logs).toEqual([]);
});
