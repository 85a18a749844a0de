import { randomUUID } from 'node:crypto';
import { afterAll, describe, test } from 'vitest';
import { bundleWorker, runBesideService } from '../support/bundle-worker.ts';

const token = randomUUID();
const app = await runBesideService(
  {
    script: await bundleWorker('test/workers/outliving-app.ts'),
    bindings: { HERDLOCK_TOKEN: token },
    serviceBindings: { HERDLOCK: 'herdlock' },
  },
  token,
);
afterAll(() => app.miniflare.dispose());

const PATIENT = { timeout: 20_000 };

describe.concurrent.each(['http', 'websocket', 'memory'])('in a Worker, over %s', (client) => {
  const request = (action, key, init?) =>
    fetch(`${app.url}/?${new URLSearchParams({ client, action, key })}`, init);
  const call = async (action, key) => (await request(action, key)).json();

  test('a streamed body holds the key until it ends', async ({ expect }) => {
    const key = randomUUID();
    const response = await request('stream', key);
    expect(await call('holders', key)).toBe(1);
    await call('open', key);
    expect(await response.text()).toMatch(/^first +last$/);
    expect(await call('holders', key)).toBe(0);
  });

  test('a caller that hangs up on a streamed body frees the key', async ({ expect }) => {
    const key = randomUUID();
    const hangUp = new AbortController();
    // A hang-up is noticed at a write, and compression would hold the writes back.
    await request('stream', key, { signal: hangUp.signal, headers: { 'accept-encoding': 'identity' } });
    hangUp.abort();
    await expect.poll(() => call('holders', key), PATIENT).toBe(0);
  });

  test('the signal of a lease that ran out after its request is aborted', async ({ expect }) => {
    const key = randomUUID();
    expect(await call('keep', key)).toBe(false);
    await expect.poll(() => call('holders', key), PATIENT).toBe(0);
    expect(await call('look', key)).toEqual([true, 'lease_lost']);
  });

  test.for(['listen', 'pass'])(
    'a later request that would %s on such a signal hears it',
    async (how, { expect }) => {
      const key = randomUUID();
      await call('keep', key);
      expect(await call(how, key)).toMatch(/lease_lost|ran out/);
    },
  );

  test('a result that is not JSON is shared', async ({ expect }) => {
    const key = randomUUID();
    const flights = [1, 2].map(() => call('flight', key));
    await expect.poll(() => call('waiting', key), PATIENT).toBe(1);
    await call('open', key);
    const [first, second] = await Promise.all(flights);
    expect([first, second]).toEqual(Array(2).fill([first[0], [1], 5]));
  });
});
