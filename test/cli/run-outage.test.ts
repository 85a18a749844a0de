import { expect, onTestFinished, test } from 'vitest';
import { faultProxy } from '../support/fault-proxy.ts';
import { serve } from '../support/serve.ts';
import { herdlock, ONE_LINE } from './herdlock.ts';

async function runInOutage(wait) {
  const service = await serve();
  onTestFinished(service.stop);
  const proxy = await faultProxy(service);
  onTestFinished(proxy.stop);
  proxy.set('refuse');
  const run = herdlock(['run', 'key', '--wait', wait, '--', 'echo', 'ran'], {
    env: { HERDLOCK_URL: proxy.url, HERDLOCK_TOKEN: service.token },
  });
  return { proxy, run };
}

test.each(['forever', '10m'])(
  '--wait %s says once that the service is unreachable, and runs when it is back',
  async (wait) => {
    const { proxy, run } = await runInOutage(wait);
    await run.printed(/Could not reach .* Waiting until it is back/);
    const tries = proxy.counts.connections;
    await expect.poll(() => proxy.counts.connections).toBeGreaterThan(tries + 1);
    proxy.set('pass');
    expect(await run.ended).toEqual({ code: 0, stdout: 'ran\n', stderr: expect.stringMatching(ONE_LINE) });
  },
);

test('an outage that outlasts --wait ends in 69', async () => {
  const { run } = await runInOutage('4s');
  expect(await run.ended).toEqual({
    code: 69,
    stdout: '',
    stderr: expect.stringMatching(/Could not reach.*\n$/),
  });
});

test('a signal ends the wait for an outage', async () => {
  const { run } = await runInOutage('10m');
  await run.printed(/Waiting until it is back/);
  run.child.kill('SIGTERM');
  expect(await run.ended).toMatchObject({ code: 143, stdout: '' });
});
