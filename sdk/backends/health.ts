import { LockError } from '../../src/core/lock-error.ts';
import {
  type Ask,
  type Done,
  type Grant,
  type Grantor,
  isOutage,
  type Wait,
} from '../../src/leasing/grantor.ts';
import { backOffMs, type Cancel } from '../../src/leasing/runtime.ts';
import type { Emit } from '../events.ts';
import type { Platform } from '../platform/platform.ts';

export interface Health {
  readonly state: 'up' | 'down';
  /** When the state began, as `Date.now()` gives it. */
  readonly since: number;
}

const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 5000;
/** In a Worker, a probe can die with its request. After this long another may start. */
const LOST_PROBE_MS = 30_000;
/** In a Worker only calls start probes, so a quiet spell must not leave an old verdict in force. */
const STALE_VERDICT_MS = 15_000;

/** Spares calls the wait for a backend that is known to be down. One failed call proves little: a probe decides. */
export class HealthWatch {
  health: Health;
  readonly grantor: Grantor;
  readonly #platform: Platform;
  readonly #emit: Emit;
  #cause: LockError | undefined;
  #failedProbes = 0;
  #verdictAtMs = -Infinity;
  // A time and not only a timer, since a Worker's timers end with its request.
  #probeDueAtMs = -Infinity;
  #cancelProbe: Cancel | undefined;
  #probing: Promise<boolean> | undefined;
  #stopped = false;

  constructor(grantor: Grantor, platform: Platform, emit: Emit = () => {}) {
    this.grantor = grantor;
    this.#platform = platform;
    this.#emit = emit;
    this.health = Object.freeze({ state: 'up', since: platform.clock.wallMs() });
  }

  async acquire(ask: Ask, wait: Wait): Promise<Grant | Done> {
    const { clock, sharesIo } = this.#platform;
    if (this.health.state === 'down') {
      void this.probe();
      if (sharesIo || clock.nowMs() - this.#verdictAtMs < STALE_VERDICT_MS) {
        throw new LockError(
          'unavailable',
          `The backend is marked down. ${this.#cause?.message ?? 'A probe failed.'}`,
        );
      }
    }
    try {
      return await this.grantor.acquire(ask, wait);
    } catch (error) {
      if (isOutage(error, wait)) {
        this.#cause = error;
        void this.probe();
      }
      throw error;
    }
  }

  /** Gives the verdict: of the probe under way, of a new one if one is due, or else of the last. */
  async probe(): Promise<boolean> {
    const isDue = this.#platform.clock.nowMs() >= this.#probeDueAtMs && !this.#stopped;
    return this.#probing ?? (isDue ? this.#probeNow() : this.health.state === 'up');
  }

  close(): Promise<void> {
    this.#stopped = true;
    this.#cancelProbe?.();
    return this.grantor.close();
  }

  #probeNow(): Promise<boolean> {
    const { clock, sharesIo } = this.#platform;
    this.#cancelProbe?.();
    this.#probeDueAtMs = clock.nowMs() + LOST_PROBE_MS;
    const probing = this.grantor.probe().then((isUp) => {
      this.#probing = undefined;
      this.#judge(isUp);
      return isUp;
    });
    if (sharesIo) this.#probing = probing;
    this.#platform.stayFor(probing);
    return probing;
  }

  #judge(isUp: boolean): void {
    if (this.#stopped) return;
    const { clock, sharesIo } = this.#platform;
    // Good news gets a pause too, or calls on one broken key would probe as fast as they fail.
    const pauseMs = backOffMs(
      this.#platform,
      isUp ? 0 : this.#failedProbes,
      FIRST_PAUSE_MS,
      LONGEST_PAUSE_MS,
    );
    this.#failedProbes = isUp ? 0 : this.#failedProbes + 1;
    this.#verdictAtMs = clock.nowMs();
    this.#probeDueAtMs = this.#verdictAtMs + pauseMs;
    if (!isUp && sharesIo) this.#cancelProbe = clock.after(pauseMs, () => void this.#probeNow());

    const state = isUp ? 'up' : 'down';
    if (state === this.health.state) return;
    this.health = Object.freeze({ state, since: clock.wallMs() });
    this.#emit(isUp ? { type: 'up' } : { type: 'down', error: this.#cause });
  }
}
