import { isOutage, type Locker, layer } from '../../src/leasing/locker.ts';
import { backOffMs, type Cancel } from '../../src/leasing/runtime.ts';
import { LockError } from '../../src/protocol/lock-error.ts';
import type { Platform } from '../platform/platform.ts';
import type { Emit } from './events.ts';

export interface Health {
  readonly state: 'up' | 'down';
  /** When the state began, as a value of `Date.now()`. */
  readonly since: number;
}

/** The backend was not asked at all. */
export class MarkedDown extends LockError {}

/**
 * A circuit breaker, which spares calls the wait for a backend that is known to be down. One failed call proves
 * little, so it only starts a probe, and the probe decides.
 */
export function withHealth(inner: Locker, host: Platform, emit?: Emit): Locker & { health(): Health } {
  const FIRST_PAUSE_MS = 200;
  const LONGEST_PAUSE_MS = 5000;
  // In a Worker, a probe can die with its request. After this long another may start.
  const LOST_PROBE_MS = 30_000;
  // In a Worker only calls start probes. After a quiet spell this long, the last probe's result is not believed.
  const STALE_PROBE_MS = 15_000;

  // A Worker's requests can share neither a probe nor a timer.
  const { clock, sharesIo } = host;
  let underWay: Promise<boolean> | undefined;
  let health: Health = Object.freeze({ state: 'up', since: clock.wallMs() });
  let cause: LockError | undefined;
  let failedProbes = 0;
  let probedAtMs = -Infinity;
  let nextProbeAtMs = -Infinity;
  let cancelNextProbe: Cancel | undefined;
  let isClosed = false;

  /** Returns the result of the probe under way, of a new one if one is due, or else of the last. */
  async function probe(): Promise<boolean> {
    const isDue = clock.nowMs() >= nextProbeAtMs && !isClosed;
    return underWay ?? (isDue ? probeNow() : health.state === 'up');
  }

  function probeNow(): Promise<boolean> {
    cancelNextProbe?.();
    nextProbeAtMs = clock.nowMs() + LOST_PROBE_MS;
    const probing = inner.probe().then((isUp) => {
      underWay = undefined;
      if (!isClosed) record(isUp);
      return isUp;
    });
    if (sharesIo) underWay = probing;
    host.keepAlive(probing);
    return probing;
  }

  function record(isUp: boolean): void {
    // A success is followed by a pause too, or calls on one broken key would probe as fast as they fail.
    const pauseMs = backOffMs(host, isUp ? 0 : failedProbes, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    failedProbes = isUp ? 0 : failedProbes + 1;
    probedAtMs = clock.nowMs();
    nextProbeAtMs = probedAtMs + pauseMs;
    cancelNextProbe?.();
    if (!isUp && sharesIo) cancelNextProbe = clock.after(pauseMs, () => void probeNow());

    const state = isUp ? 'up' : 'down';
    if (state === health.state) return;
    health = Object.freeze({ state, since: clock.wallMs() });
    emit?.(isUp ? { type: 'up' } : { type: 'down', error: cause });
  }

  const locker = layer(inner, {
    async acquire(request, wait) {
      if (health.state === 'down' && !wait.evenIfDown) {
        void probe();
        if (sharesIo || clock.nowMs() - probedAtMs < STALE_PROBE_MS) {
          throw new MarkedDown(
            'unavailable',
            `The backend is marked down. ${cause?.message ?? 'A probe failed.'}`,
          );
        }
      }
      try {
        const outcome = await inner.acquire(request, wait);
        if (wait.evenIfDown && !isClosed) record(true);
        return outcome;
      } catch (error) {
        if (isOutage(error, wait)) {
          cause = error;
          void probe();
        }
        throw error;
      }
    },
    probe,
    close() {
      isClosed = true;
      cancelNextProbe?.();
      return inner.close();
    },
  });
  return {
    ...locker,
    health() {
      return health;
    },
  };
}
