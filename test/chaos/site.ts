import { setTimeout as sleep } from 'node:timers/promises';
import { type Fault, faultProxy } from '../support/fault-proxy.ts';
import { now } from './clock.ts';
import type { Recorder } from './history.ts';
import { type Database, startDatabase, startService } from './servers.ts';
import { CLIENTS } from './workload.ts';

const SLOW_MS = 100;

/** The service or a database, and a proxy in front of it for each seat. */
export async function startSite(dataDir: string, record: Recorder, database?: Database) {
  const service = await (database ? startDatabase(database) : startService(dataDir));
  const recordStart = () => record({ type: 'started', name: 'service', pid: service.pid() });
  recordStart();
  const { url, port, token } = service;
  const proxies = await Promise.all(CLIENTS.map(() => faultProxy({ port })));
  const faults: Fault[] = CLIENTS.map(() => 'pass');
  let isDown = false;

  // While the service is down every proxy refuses, whatever its own fault is.
  function setDown(down: boolean) {
    isDown = down;
    for (const [seat, proxy] of proxies.entries()) proxy.set(down ? 'refuse' : (faults[seat] as Fault));
  }

  // A busy machine can make the service unreachable too, and the checker must know when it did.
  let isStopped = false;
  async function watchForSlowness() {
    while (!isStopped) {
      const since = now();
      if (!isDown) await service.write();
      await sleep(SLOW_MS / 2);
      if (now() - since > 1.5 * SLOW_MS) record({ type: 'slow', since });
    }
  }
  const watching = watchForSlowness();

  return {
    url,
    token,
    proxyUrls: proxies.map((proxy) => url.replace(`:${port}`, `:${proxy.port}`)),
    cut: (seat: number) => proxies[seat]?.cut(),
    freeze: (seat: number) => proxies[seat]?.freeze(),
    set(seat: number, fault: Fault) {
      // Nothing in front of a database answers with a web page.
      faults[seat] = database && fault === 'html' ? 'refuse' : fault;
      if (!isDown) proxies[seat]?.set(faults[seat]);
    },
    kill() {
      const gone = service.kill();
      setDown(true);
      return gone;
    },
    async restart() {
      if (!isDown) return;
      await service.start();
      recordStart();
      setDown(false);
    },
    async stop() {
      isStopped = true;
      await watching;
      await Promise.all([service.stop(), ...proxies.map((proxy) => proxy.stop())]);
    },
  };
}

export type Site = Awaited<ReturnType<typeof startSite>>;
