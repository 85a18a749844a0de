import type { Entry, EntryOf } from './history.ts';
import type { Claim } from './workload.ts';

/** What the history says about one call to the SDK. */
export interface Call {
  asked: EntryOf<'asked'>;
  granted?: EntryOf<'granted'>;
  /** The last look at which its signal had not aborted. */
  lastHeld?: EntryOf<'looked'>;
  /** The first sign that the lease was lost. */
  lost?: Entry;
  worked?: EntryOf<'worked'>;
  ended?: EntryOf<'ended'>;
}

/** A call's lease on one of its keys. */
export interface Holding extends Call, Claim {
  granted: EntryOf<'granted'>;
  fence: number;
}

export function callsOf(history: Entry[]): Map<string, Call> {
  const calls = new Map<string, Call>();
  for (const entry of history) {
    if (entry.type === 'asked') calls.set(entry.call, { asked: entry });
    const call = 'call' in entry ? calls.get(entry.call) : undefined;
    if (!call) continue;
    if (entry.type === 'looked' ? entry.aborted : entry.type === 'ended' && entry.outcome === 'lease_lost') {
      call.lost ??= entry;
    }
    if (entry.type === 'granted') call.granted = entry;
    else if (entry.type === 'looked' && !entry.aborted) call.lastHeld = entry;
    else if (entry.type === 'worked') call.worked = entry;
    else if (entry.type === 'ended') call.ended = entry;
  }
  return calls;
}

/** For each key, its leases from the lowest fence to the highest. */
export function holdingsByKey(history: Entry[]): Holding[][] {
  const holdings = [...callsOf(history).values()].flatMap(({ granted, ...call }) =>
    granted
      ? call.asked.claims.map((claim) => ({
          ...call,
          ...claim,
          granted,
          fence: granted.fences[claim.key] as number,
        }))
      : [],
  );
  holdings.sort((a, b) => a.fence - b.fence);
  return [...Map.groupBy(holdings, ({ key }) => key).values()];
}
