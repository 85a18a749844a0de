import { afterAll, expect, test } from 'vitest';
import { bundleWorker, runBesideService } from '../support/bundle-worker.ts';

const TOKEN = 'a-secret-for-this-test-alone';
const script = await bundleWorker('test/workers/nesting-app.ts');

async function start(compatibilityFlags) {
  const worker = {
    script,
    compatibilityFlags,
    bindings: { TOKEN },
    serviceBindings: { HERDLOCK: 'herdlock' },
  };
  const { miniflare, url } = await runBesideService(worker, TOKEN);
  afterAll(() => miniflare.dispose());
  return async (path) => (await fetch(url + path)).json();
}

const [usual, withoutNode] = await Promise.all([
  start([]),
  start(['no_nodejs_compat', 'no_nodejs_compat_v2']),
]);

test('locks nest in a Worker, and another chain still waits', async () => {
  expect(await usual('/nest/edge')).toEqual({ isSame: true, outside: null });
});

test('without Node compatibility, reentrant is refused by name', async () => {
  expect(await withoutNode('/nest/edge')).toEqual({
    code: 'invalid',
    message: expect.stringContaining('nodejs_compat'),
  });
});

test.each(['edge', 'memory'])('a watch on %s works in a Worker without Node compatibility', async (where) => {
  expect(await withoutNode(`/watch/${where}`)).toEqual([0, 1, 0]);
});
