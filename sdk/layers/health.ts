import { isOutage, type Locker, layer } from '../../src/leasing/locker.ts';
import { backOffMs } from '../../src/leasing/runtime.ts';
import type { Cancel } from '../../src/leasing/signal.ts';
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
  let underWay: Promise<LockError | undefined> | undefined;
  let health: Health = Object.freeze({ state: 'up', since: clock.wallMs() });
  /** What the last probe found, and the last failure of a call. */
  let problem: LockError | undefined;
  let cause: LockError | undefined;
  let failedProbes = 0;
  let probedAtMs = -Infinity;
  let nextProbeAtMs = -Infinity;
  let cancelNextProbe: Cancel | undefined;
  let isClosed = false;

  /** Returns the result of the probe under way, of a new one if one is due, or else of the last. */
  async function probe(): Promise<LockError | undefined> {
    const isDue = clock.nowMs() >= nextProbeAtMs && !isClosed;
    return underWay ?? (isDue ? probeNow() : problem);
  }

  function probeNow(): Promise<LockError | undefined> {
    cancelNextProbe?.();
    nextProbeAtMs = clock.nowMs() + LOST_PROBE_MS;
    const probing = inner.probe().then((found) => {
      underWay = undefined;
      if (!isClosed) record(found);
      return found;
    });
    if (sharesIo) underWay = probing;
    host.keepAlive(probing);
    return probing;
  }

  function record(found: LockError | undefined): void {
    const isUp = !found;
    problem = found;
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
    emit?.(isUp ? { type: 'up' } : { type: 'down', error: cause ?? found });
  }

  const locker = layer(inner, {
    async acquire(request, wait) {
      // A backend that is set up wrongly is down too, but that is no outage. Each call must meet the mistake itself.
      if (problem?.code === 'unavailable' && !wait.evenIfDown) {
        void probe();
        if (sharesIo || clock.nowMs() - probedAtMs < STALE_PROBE_MS) {
          throw new MarkedDown('unavailable', `The backend is marked down. ${(cause ?? problem).message}`);
        }
      }
      try {
        const outcome = await inner.acquire(request, wait);
        if (wait.evenIfDown && !isClosed) record(undefined);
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
  return Object.assign(locker, { health: () => health });
}
