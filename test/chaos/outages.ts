import { type Entry, type EntryOf, only } from './history.ts';
import type { FaultKind } from './schedule.ts';
import { TIMEOUT_MS } from './workload.ts';

/** The faults that stop new HTTP connections too. The others hit only sockets, or only connections that are open. */
const BLOCKING: FaultKind[] = ['kill-service', 'refuse', 'silent', 'no-replies', 'html'];
/** A client cannot see that the service was back between two of its tries. */
const LONGEST_PAUSE_MS = 500;
/** The last try into silence is sent three quarters of the way through the timeout. */
export const SHORTEST_OUTAGE_MS = 0.7 * TIMEOUT_MS;
/** A call may fail for up to two timeouts, and the probe that follows it for two more. */
const LOOK_BACK_MS = 4 * TIMEOUT_MS;

/** Whether anything hit this call's client, its connections or the service, during the call or shortly before. */
export function wasDisturbed(
  history: Entry[],
  { client, seat, at }: EntryOf<'asked'>,
  endedAt: number,
): boolean {
  const targets = ['service', `seat ${seat}`, client];
  return history.some((entry) => {
    const isHit =
      entry.type === 'slow' ||
      (entry.type === 'stalled' && entry.client === client) ||
      ('target' in entry && targets.includes(entry.target));
    return isHit && entry.at > at - LOOK_BACK_MS && ('since' in entry ? entry.since : entry.at) < endedAt;
  });
}

/** The longest stretch, shortly before the client gave up, in which the service was out of its reach. */
export function outageBefore(history: Entry[], left: EntryOf<'left'>): number {
  const heals = only(history, 'healed');
  const spans = [
    ...only(history, 'fault')
      .filter(
        ({ kind, target }) => BLOCKING.includes(kind) && ['service', `seat ${left.seat}`].includes(target),
      )
      .map(({ at, kind, target }) => [
        at,
        heals.find((healed) => healed.at >= at && healed.kind === kind && healed.target === target)?.at ??
          Infinity,
      ]),
    ...[
      ...only(history, 'slow'),
      ...only(history, 'stalled').filter(({ client }) => client === left.client),
    ].map(({ since, at }) => [since, at]),
  ] as [number, number][];

  let [longest, start, end] = [0, 0, -Infinity];
  for (const [from, to] of spans.sort(([a], [b]) => a - b)) {
    if (from > left.at || to < left.at - LOOK_BACK_MS) continue;
    if (from > end + LONGEST_PAUSE_MS) start = from;
    end = Math.max(end, Math.min(to, left.at));
    longest = Math.max(longest, end - start);
  }
  return longest;
}
