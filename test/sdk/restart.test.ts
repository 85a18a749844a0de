import { expect } from 'vitest';
import { edge } from '../../sdk/index.ts';
import { crowd, lineUp, untilCrowd } from '../support/lock-checks.ts';
import { PATIENT_MS, test } from '../support/lock-test.ts';
import { serve } from '../support/serve.ts';
import { TRANSPORTS } from './service-test.ts';

test.for(['SIGKILL', 'SIGTERM'] as const)(
  'after %s and a restart, the holder still holds and every waiter is served',
  async (signal, { connect, folder, onTestFinished }) => {
    let service = await serve({ dataDir: folder });
    onTestFinished(() => service.stop());
    const { url, token, port } = service;
    const clients = TRANSPORTS.map((transport) =>
      connect({ backend: edge({ url, token, transport, timeoutMs: PATIENT_MS }), failsafe: 'grant' }),
    );

    // One key for each transport's holder, and a waiter of each transport behind it.
    const scenes = await Promise.all(
      clients.map(async (locks, at) => {
        const key = TRANSPORTS[at];
        const lease = await locks.acquire(key, { ttlMs: 60_000, graceMs: 0 });
        const fences = [lease.fence];
        const calls = clients.map((each) => () => each.withLock(key, ({ fence }) => fences.push(fence)));
        return { locks, key, lease, fences, waiters: await lineUp(locks, key, ...calls) };
      }),
    );

    await service.kill(signal);
    service = await serve({ port, token, dataDir: folder });

    for (const { locks, key, lease, fences, waiters } of scenes) {
      await untilCrowd(locks, key, { holding: 1, waiting: 3 });
      expect((await locks.inspect(key)).holders).toMatchObject([{ fence: lease.fence }]);
      await lease.renew();
      expect(fences).toHaveLength(1);
      expect(await lease.release()).toBe(true);
      await Promise.all(waiters);
      expect(fences.filter(Number.isSafeInteger)).toHaveLength(4);
      expect(fences).toEqual([...new Set(fences)].sort((a, b) => a - b));
      expect(await crowd(locks, key)).toEqual({ holding: 0, waiting: 0 });
    }
  },
);
