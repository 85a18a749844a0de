import { once } from 'node:events';
import { createServer } from 'node:http';
import { afterAll } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { bundleWorker, runBesideService } from '../support/bundle-worker.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { serve } from '../support/serve.ts';

/** Starts the real service, and the Worker in `workerFile`. They and all that `listen` serves end with the test file. */
export async function startServers(workerFile) {
  const { url, token, stop } = await serve();
  const { miniflare } = await runBesideService(
    {
      script: await bundleWorker(workerFile),
      compatibilityFlags: ['enable_request_signal'],
      bindings: { HERDLOCK_URL: url, HERDLOCK_TOKEN: token },
      unsafeDirectSockets: [{ host: '127.0.0.1' }],
    },
    token,
  );
  const servers = [];
  afterAll(async () => {
    for (const server of servers) server.close().closeAllConnections();
    await miniflare.dispose();
    await stop();
  });

  return {
    locks: createLocks({ backend: edge({ url, token, timeoutMs: PATIENT_MS }) }),
    workerUrl: (await miniflare.unsafeGetDirectURL('app')).origin,
    async listen(listener) {
      const server = createServer(listener).listen(0, '127.0.0.1');
      servers.push(server);
      await once(server, 'listening');
      return `http://127.0.0.1:${server.address().port}`;
    },
  };
}
