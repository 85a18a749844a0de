import { callsOf, type Holding, holdingsByKey } from './calls.ts';
import { type Entry, only } from './history.ts';

const LAST_BATCH_MS = 50;

/** The runs of grants that one lease served. The key's next grant is above a whole block, so only a client counts by one. */
export function keptLeases(history: Entry[]): Holding[][] {
  const leases: Holding[][] = [];
  for (const holdings of holdingsByKey(history)) {
    for (const [at, holding] of holdings.entries()) {
      const previous = holdings[at - 1];
      const isLocal =
        holding.asked.keepMs &&
        previous?.asked.keepMs &&
        previous.asked.client === holding.asked.client &&
        previous.fence + 1 === holding.fence;
      if (isLocal) leases.at(-1)?.push(holding);
      else leases.push([holding]);
    }
  }
  return leases.filter((lease) => lease.length > 1);
}

/**
 * The grants that a client made too long after someone else had joined the queue. The network may hold a recall
 * up, but every later renewal carries it too, so within a TTL the client has either heard it or lost its lease.
 */
export function* lateGrants(history: Entry[]) {
  const calls = callsOf(history);
  const waits = only(history, 'queued').map((queued) => ({ queued, asked: calls.get(queued.call)?.asked }));
  for (const lease of keptLeases(history)) {
    const { key, granted } = lease[0] as Holding;
    const wait = waits.find(({ asked }) => asked?.claims[0]?.key === key && asked.at > granted.at);
    const late = wait && lease.find(({ asked }) => asked.at > wait.queued.at + asked.ttlMs + LAST_BATCH_MS);
    if (late) yield { first: granted, queued: wait.queued, late };
  }
}
