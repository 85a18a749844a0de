import { expect, onTestFinished, test } from 'vitest';
import { faultProxy } from '../support/fault-proxy.ts';
import { serve } from '../support/serve.ts';
import { herdlock, ONE_LINE } from './herdlock.ts';

test('--wait forever says once that the service is unreachable, and runs when it is back', async () => {
  const service = await serve();
  onTestFinished(service.stop);
  const proxy = await faultProxy(service);
  onTestFinished(proxy.stop);
  proxy.set('refuse');
  const run = herdlock(['run', 'key', '--wait', 'forever', '--', 'echo', 'ran'], {
    env: { HERDLOCK_URL: proxy.url, HERDLOCK_TOKEN: service.token },
  });
  await run.printed(/Could not reach .* Waiting until it is back/);
  const tries = proxy.counts.connections;
  await expect.poll(() => proxy.counts.connections).toBeGreaterThan(tries + 1);
  proxy.set('pass');
  expect(await run.ended).toEqual({ code: 0, stdout: 'ran\n', stderr: expect.stringMatching(ONE_LINE) });
});
