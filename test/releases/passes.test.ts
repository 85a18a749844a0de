import { expect, onTestFinished, test } from 'vitest';
import { edge } from '../../sdk/backends/edge/edge.ts';
import { createLocksOn } from '../../sdk/client/client.ts';
import { platform } from '../../sdk/platform/web.ts';
import { faultProxy } from '../support/fault-proxy.ts';
import { untilCrowd } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { LONG_MS, sharedServices } from './release-test.ts';
import { head, releases } from './releases.ts';

const serviceOf = sharedServices();

for (const version of [...(await releases()), head]) {
  const hasPasses = version.name !== '0.1.0';
  test.for(['auto', 'websocket'])(
    `a browser's client with transport %s waits ${hasPasses ? 'on a socket' : 'over HTTP'} at ${version.name}`,
    async (transport) => {
      const { url, token } = await serviceOf(version);
      const proxy = await faultProxy({ port: Number(new URL(url).port) });
      onTestFinished(() => proxy.stop());
      const backend = edge({ url: proxy.url, token, transport, timeoutMs: PATIENT_MS });
      await using locks = createLocksOn(platform, { backend, defaults: { ttlMs: LONG_MS } });

      const key = `${transport} + é/?&%`;
      const lease = await locks.acquire(key);
      const next = locks.withLock(key, ({ fence }) => fence);
      await untilCrowd(locks, key, { waiting: 1 });
      await lease.release();
      expect(await next).toBeGreaterThan(lease.fence);
      expect(proxy.requests).toContain('POST /v1/pass');
      expect(proxy.requests.some((line) => line.startsWith('GET /v1/socket'))).toBe(hasPasses);
    },
  );
}
