import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks } from 'herdlock';
import { backendAt } from './backend-at.ts';
import { now } from './clock.ts';
import { inflict, type Stage } from './faults.ts';
import { startFleet } from './fleet.ts';
import { readHistory, recorder } from './history.ts';
import { LANES, type Lane, rounds } from './schedule.ts';
import type { Database } from './servers.ts';
import { type Site, startSite } from './site.ts';
import { fencedStore } from './store.ts';
import { onceCalls } from './successes.ts';
import { KEYS } from './workload.ts';

/** It only ends a run that hangs, so it is far above what a busy machine needs. */
const PATIENCE_MS = 45_000;

interface RunOptions {
  seed: number;
  seconds: number;
  fencing: boolean;
  database?: Database;
  dataDir: string;
  historyFile: string;
}

/** Faults for `seconds`, then calm until all has drained. It judges nothing: that is done from the history. */
export async function runChaos({ seed, seconds, fencing, database, dataDir, historyFile }: RunOptions) {
  const record = recorder(historyFile);
  const store = fencedStore(record, { fencing });
  const site = await startSite(dataDir, record, database);
  const { token, proxyUrls: urls } = site;
  const fleet = startFleet({ seed, historyFile, token, urls, record, answer: store.answer });

  const patiently: Stage['patiently'] = (waitingFor, event) =>
    new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        record({ type: 'stuck', waitingFor });
        resolve(undefined);
      }, PATIENCE_MS);
      event.then(resolve, reject).finally(() => clearTimeout(timer));
    });

  await patiently('the first use of the store', once(fleet.accesses, 'access'));
  const endsAt = now() + seconds * 1000;
  async function runLane(lane: Lane) {
    // The first round is always finished, so that even the shortest run has every kind of fault.
    let isFirst = true;
    for (const round of rounds(seed, lane)) {
      for (const fault of round) {
        if (!isFirst && now() + fault.afterMs > endsAt) return;
        await sleep(fault.afterMs);
        await inflict(fault, { site, fleet, record, patiently });
      }
      isFirst = false;
    }
  }
  await Promise.all([sleep(seconds * 1000), ...(Object.keys(LANES) as Lane[]).map(runLane)]);

  record({ type: 'calm', clients: fleet.clients.map(({ name }) => name) });
  for (const client of fleet.clients) client.calm();
  await Promise.all(fleet.clients.map(({ name, exited }) => patiently(`${name} to finish`, exited)));
  await Promise.all(fleet.clients.map((client) => client.kill()));
  const busyKeys = await keysThatStayBusy(site);
  const successes = await successesOf(site, onceCalls(readHistory(historyFile)).keys());
  record({ type: 'settled', busyKeys, successes, cells: store.cells });
  await site.stop();
}

/** A new client asks each key for its value. Its own work runs only where there is none, and stores an empty one. */
async function successesOf({ url, token }: Site, keys: Iterable<string>) {
  await using locks = createLocks({ backend: backendAt(url, { token, timeoutMs: PATIENCE_MS }) });
  const successes: Record<string, string> = {};
  for (const key of keys) {
    const value = await locks.once(key, () => '', { waitMs: PATIENCE_MS });
    if (value) successes[key] = value;
  }
  return successes;
}

/** A lease whose holder died, or whose release was lost, takes its TTL to go. */
async function keysThatStayBusy({ url, token }: Site) {
  await using locks = createLocks({ backend: backendAt(url, { token, timeoutMs: PATIENCE_MS }) });
  for (const giveUpAt = now() + PATIENCE_MS; ; await sleep(100)) {
    const reports = await Promise.all(KEYS.map((key) => locks.inspect(key)));
    const busy = reports.filter(({ holders, waiting }) => holders.length + waiting > 0);
    if (busy.length === 0 || now() > giveUpAt) return busy.map(({ key }) => key);
  }
}
