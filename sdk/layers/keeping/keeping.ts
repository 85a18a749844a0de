import { type Locker, type LockRequest, layer } from '../../../src/leasing/locker.ts';
import type { Cancel, Runtime } from '../../../src/leasing/runtime.ts';
import { DEFAULT_TTL_MS, MAX_KEEP_MS, MIN_KEEP_MS } from '../../../src/protocol/limits.ts';
import { isKeepable, type Terms } from '../../../src/protocol/messages.ts';
import { type EventLoop, TimeSlices } from './event-loop.ts';
import { KeptKeys } from './keep-policy.ts';
import { type Keeping, LocalQueue } from './local-queue.ts';

/** How long a service that refused `keepMs` is not offered it. */
const REFUSED_FOR_MS = 60_000;
const SWEEP_MS = 2 * MAX_KEEP_MS;

/** Returns how long the request's lease may be kept, or 0 if it is a plain one. */
function keepMsOf({ keepMs, mode, terms }: LockRequest): number {
  const { ttlMs = DEFAULT_TTL_MS } = terms;
  if (!keepMs || mode !== 'me' || ttlMs < MIN_KEEP_MS || !isKeepable(terms)) return 0;
  return Math.min(ttlMs, Math.max(MIN_KEEP_MS, keepMs));
}

/**
 * Serves calls with `keepMs` from a lease that the client already has, with no round trip. `inner` must lead
 * straight to a backend that `recalls`.
 */
export function withKeeping(inner: Locker, runtime: Runtime, loop: EventLoop = {}): Locker {
  const { clock } = runtime;
  const queues = new Map<string, { queue: LocalQueue; keepMs: number; terms: Terms }>();
  let refusedAtMs: number | undefined;
  let cancelSweep: Cancel | undefined;
  const client: Keeping = {
    inner,
    runtime,
    slices: new TimeSlices(clock, loop),
    keptKeys: new KeptKeys(loop),
    releases: new Set(),
    refused() {
      refusedAtMs = clock.nowMs();
    },
  };

  /** Returns nothing for a request that must go to the key itself. */
  function queueFor(request: LockRequest): LocalQueue | undefined {
    const { key, terms } = request;
    const keepMs = keepMsOf(request);
    if (!keepMs || (refusedAtMs !== undefined && clock.nowMs() < refusedAtMs + REFUSED_FOR_MS))
      return undefined;
    const known = queues.get(key);
    if (known) {
      const isAlike =
        known.keepMs === keepMs && known.terms.ttlMs === terms.ttlMs && known.terms.owner === terms.owner;
      if (isAlike) return known.queue;
      if (!known.queue.isStale) return undefined;
    }
    const queue = new LocalQueue(client, keepMs);
    queues.set(key, { queue, keepMs, terms });
    cancelSweep ??= clock.after(SWEEP_MS, sweep);
    return queue;
  }

  function sweep(): void {
    for (const [key, { queue }] of queues) if (queue.isStale) queues.delete(key);
    cancelSweep = queues.size > 0 ? clock.after(SWEEP_MS, sweep) : undefined;
  }

  return layer(inner, {
    acquire: (request, wait) =>
      ((!wait.signal?.aborted && queueFor(request)) || inner).acquire(request, wait),

    async close() {
      cancelSweep?.();
      for (const { queue } of queues.values()) void queue.giveBack();
      await Promise.all(client.releases);
      await inner.close();
    },
  });
}
