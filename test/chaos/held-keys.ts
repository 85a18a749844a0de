import { subscribe } from 'node:diagnostics_channel';
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks, edge, type Lease } from 'herdlock';
import { serve } from '../support/serve.ts';

/** Twice the default TTL, by when a lease that was not renewed after the restart has been lost. */
const AFTERMATH_MS = 20_000;
const CALLERS = 16;
const OPEN_FILES = 1024;

/** One client holds `count` keys at the default TTL, while the service is killed and restarted at once. */
export async function restartUnderHeldKeys(count: number, dataDir: string) {
  let connections = 0;
  subscribe('net.client.socket', () => connections++);
  const first = await serve({ dataDir, openFiles: OPEN_FILES });
  const locks = createLocks({ backend: edge({ url: first.url, token: first.token }) });
  const leases: Lease[] = [];
  let asked = 0;
  const acquireMore = async () => {
    while (asked < count) leases.push(await locks.acquire(`key:${asked++}`));
  };
  await Promise.all(Array.from({ length: CALLERS }, acquireMore));
  await sleep(AFTERMATH_MS / 4);

  await first.kill();
  const second = await serve({ ...first, openFiles: OPEN_FILES });
  await sleep(AFTERMATH_MS);
  const lost = leases.filter(({ signal }) => signal.aborted).length;
  await locks.close();
  await second.stop();
  return { lost, connections };
}
