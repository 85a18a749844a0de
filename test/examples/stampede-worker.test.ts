import { expect, onTestFinished, test } from 'vitest';
import { bundleWorker, runBesideService } from '../support/bundle-worker.ts';

test('the Worker renders a page once for a herd, and serves the old one during a slow render', async () => {
  const renders = [];
  const { miniflare, url } = await runBesideService(
    {
      script: await bundleWorker('examples/stampede-worker/wrangler.toml'),
      bindings: { HERDLOCK_TOKEN: 'token', FRESH_MS: '600000' },
      kvNamespaces: ['PAGES'],
      serviceBindings: {
        HERDLOCK: 'herdlock',
        ORIGIN: () => new Promise((resolve) => renders.push((html) => resolve(new Response(html)))),
      },
    },
    'token',
  );
  onTestFinished(() => miniflare.dispose());
  const service = await miniflare.getWorker('herdlock');
  const status = async () =>
    (
      await service.fetch('http://herdlock/v1/status?key=page:/main', {
        headers: { authorization: 'Bearer token' },
      })
    ).json();
  const visit = async () => (await fetch(`${url}/main`)).text();

  const herd = Array.from({ length: 30 }, visit);
  await expect.poll(async () => [renders.length, (await status()).waiting]).toEqual([1, 29]);
  renders[0]('first');
  expect(await Promise.all(herd)).toEqual(Array(30).fill('first'));

  const pages = await miniflare.getKVNamespace('PAGES', 'app');
  await pages.put('/main', JSON.stringify({ html: 'old', renderedAtMs: 0 }));
  const renderer = visit();
  await expect.poll(() => renders.length).toBe(2);
  expect(await Promise.all(Array.from({ length: 10 }, visit))).toEqual(Array(10).fill('old'));
  renders[1]('second');
  expect([await renderer, await visit(), renders.length]).toEqual(['second', 'second', 2]);
  expect((await status()).holders).toEqual([]);
});
