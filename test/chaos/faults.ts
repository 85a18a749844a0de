import { setTimeout as sleep } from 'node:timers/promises';
import type { Access, Client, Fleet } from './fleet.ts';
import type { Recorder } from './history.ts';
import type { Fault } from './schedule.ts';
import type { Site } from './site.ts';
import { TTL_MS } from './workload.ts';

export interface Stage {
  site: Site;
  fleet: Fleet;
  record: Recorder;
  /** Gives nothing, and records that the run was stuck, if `event` takes far too long. */
  patiently<T>(waitingFor: string, event: Promise<T>): Promise<T | undefined>;
}

/** Causes one fault, and resolves once it has healed. */
export async function inflict({ kind, forMs, seat, key }: Fault, { site, fleet, record, patiently }: Stage) {
  async function lasting(target: string, fault: () => unknown) {
    record({ type: 'fault', kind, target });
    await fault();
    record({ type: 'healed', kind, target });
  }

  /** `react` runs before the store's reply leaves. */
  function nextAccess(
    waitingFor: string,
    matches: (access: Access) => boolean,
    react?: (client: Client) => void,
  ) {
    const { promise, resolve } = Promise.withResolvers<Access>();
    function listen(access: Access) {
      if (!matches(access)) return;
      fleet.accesses.off('access', listen);
      react?.(access.client);
      resolve(access);
    }
    fleet.accesses.on('access', listen);
    return patiently(waitingFor, promise).finally(() => fleet.accesses.off('access', listen));
  }

  const isOnKey = ({ request, accepted }: Access) => accepted && key in request.fences;
  /** The holder stops before it has the answer to its read, so it cannot have written. */
  const stopNextHolder = () =>
    nextAccess(
      `a read of ${key}`,
      (access) => isOnKey(access) && !access.request.write,
      (client) => client.signal('SIGSTOP'),
    );

  if (kind === 'kill-service') {
    await lasting('service', async () => {
      await site.kill();
      await site.restart();
    });
  } else if (kind === 'kill-holder') {
    const client = (await stopNextHolder())?.client;
    if (!client) return;
    await lasting(client.name, () => client.kill());
    fleet.replace(client);
  } else if (kind === 'pause-holder') {
    const read = await stopNextHolder();
    if (!read) return;
    // The pause lasts until the next holder has written, however slow the machine: the write after it is stale.
    const isOvertaking = (access: Access) =>
      isOnKey(access) && !!access.request.write && access.client !== read.client;
    await lasting(read.client.name, () =>
      Promise.all([
        nextAccess(`a write of ${key} past its paused holder`, isOvertaking),
        sleep(TTL_MS + forMs / 4),
      ]),
    );
    read.client.signal('SIGCONT');
    await nextAccess(
      `the write of ${read.request.call}`,
      ({ request }) => request.call === read.request.call,
    );
  } else {
    await lasting(`seat ${seat}`, async () => {
      if (kind === 'cut' || kind === 'freeze') return site[kind](seat);
      site.set(seat, kind);
      await sleep(forMs);
      site.set(seat, 'pass');
    });
  }
}
