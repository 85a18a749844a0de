import { expect } from 'vitest';
import { PRODUCTS } from '../stores/databases.ts';
import { test, withServer } from '../stores/server-test.ts';
import { herdlock, ONE_LINE } from './herdlock.ts';

for (const product of PRODUCTS) {
  withServer(product, (server, at) => {
    test('run waits for a database that is slow to wake', async ({ open, proxyTo, key }) => {
      await open(at()).withLock(key, () => {});
      const proxy = await proxyTo(server);
      proxy.set('silent');
      const run = herdlock(['run', key, '--wait', '10m', '--', 'echo', 'ran'], {
        env: { HERDLOCK_URL: proxy.url },
      });
      await run.printed(/Waiting until it is back/);
      proxy.set('pass');
      expect(await run.ended).toEqual({ code: 0, stdout: 'ran\n', stderr: expect.stringMatching(ONE_LINE) });
    });
  });
}
