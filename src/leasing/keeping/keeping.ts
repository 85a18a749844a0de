import { DEFAULT_TTL_MS, MIN_KEEP_MS } from '../../protocol/limits.ts';
import { isKeepable } from '../../protocol/messages.ts';
import type { Clock } from '../clock.ts';
import type { KeeperFor } from '../key-client.ts';
import type { LockRequest } from '../locker.ts';
import { type EventLoop, TimeSlices } from './event-loop.ts';
import { KeptKeys } from './keep-policy.ts';
import { LocalQueue } from './local-queue.ts';

/** Returns how long the request's lease may be kept, or 0 if it is a plain one. */
function keepMsOf({ keepMs, mode, terms }: LockRequest): number {
  const { ttlMs = DEFAULT_TTL_MS } = terms;
  if (!keepMs || mode !== 'me' || ttlMs < MIN_KEEP_MS || !isKeepable(terms)) return 0;
  return Math.min(ttlMs, Math.max(MIN_KEEP_MS, keepMs));
}

/** Lets one client's keys serve calls with `keepMs` from a lease that they already have, with no round trip. */
export function keeping(clock: Clock, loop: EventLoop = {}): KeeperFor {
  const shared = { slices: new TimeSlices(clock, loop), keptKeys: new KeptKeys(loop) };
  return (client, request, present) => {
    const keepMs = keepMsOf(request);
    if (!keepMs) return undefined;
    // Only calls on the same terms can share a lease. Any other goes to the key itself.
    if (present instanceof LocalQueue && present.serves(keepMs, request.terms)) return present;
    return present && !present.isStale ? undefined : new LocalQueue(client, shared, keepMs, request.terms);
  };
}
