import { DEFAULT_TTL_MS, MAX_OWNER_BYTES } from '../../src/core/limits.ts';
import { LockError } from '../../src/core/lock-error.ts';
import type { Terms } from '../../src/core/messages.ts';
import { fitsBytes } from '../../src/core/text.ts';
import { Gathering } from '../../src/leasing/acquire-in-order.ts';
import {
  type Ask,
  covers,
  type Done,
  type Grant,
  type Grantor,
  grantOf,
  isOutage,
  type Ticket,
  type Wait,
} from '../../src/leasing/grantor.ts';
import { JoinedGrant } from '../../src/leasing/joined-grant.ts';
import { backOffMs, sleep } from '../../src/leasing/runtime.ts';
import type { Emit } from '../events.ts';
import type { Failsafe } from '../options.ts';
import type { Platform } from '../platform/platform.ts';
import { HealthWatch } from './health.ts';
import { PairedGrant } from './paired-grant.ts';

/** The error is an outage: the one kind that leads further down the chain. Any other is thrown. */
type Attempt = Grant | Done | LockError;

function attempt(grantor: Pick<Grantor, 'acquire'>, ask: Ask, wait: Wait): Promise<Attempt> {
  return grantor.acquire(ask, wait).catch((error) => {
    if (isOutage(error, wait)) return error;
    throw error;
  });
}

/** The backend, then the fallback, then the failsafe. Only an outage leads from one to the next; an answer never does. */
export class FallbackChain {
  readonly backend: HealthWatch;
  readonly #fallback: Grantor | undefined;
  readonly #platform: Platform;
  readonly #emit: Emit;

  constructor(backend: Grantor, fallback: Grantor | undefined, platform: Platform, emit: Emit) {
    this.backend = new HealthWatch(backend, platform, emit);
    this.#fallback = fallback;
    this.#platform = platform;
    this.#emit = emit;
  }

  async acquire(ask: Ask, wait: Wait, failsafe: Failsafe): Promise<Grant | Done> {
    const { key, minScope } = ask;
    const { clock } = this.#platform;
    this.backend.grantor.checkTerms?.(ask.terms);
    const useBackend = covers(this.backend.grantor.scope, minScope);
    const fallback = this.#fallback && covers(this.#fallback.scope, minScope) ? this.#fallback : undefined;

    for (let round = 0; ; round++) {
      let outcome = useBackend
        ? await this.#onBackend(ask, wait)
        : new LockError('unavailable', `The backend's scope is narrower than minScope "${minScope}".`);
      if (outcome instanceof LockError && fallback) {
        this.#emit({ type: 'fallback', key, error: outcome });
        outcome = await attempt(fallback, ask, wait);
        // A join has no fence, and the fallback's numbers mean nothing beside the backend's.
        if (isGrant(outcome)) return new JoinedGrant([outcome]);
      }
      if (!(outcome instanceof LockError)) return outcome;

      if (round === 0) this.#emit({ type: 'failsafe', key, error: outcome });
      if (failsafe === 'grant' && covers('none', minScope)) return grantOfNothing(ask.terms);
      if (!wait.outlastOutage || !(useBackend || fallback)) {
        // A caller that retries at once must not starve the timers that would end the outage.
        await sleep(clock, 0, wait.signal);
        throw outcome;
      }
      wait.onQueued?.();
      await sleep(clock, backOffMs(this.#platform, round, 100, 1000), wait.signal);
    }
  }

  async resume(ticket: Ticket, wait: Wait): Promise<Grant> {
    let grant = await this.backend.grantor.resume(ticket, wait.signal);
    try {
      grant = await this.#pair(grant, ticket, wait);
      grant.lost.throwIfAborted();
      return grant;
    } catch (error) {
      // The ticket stays good for another try.
      grant.detach();
      throw error;
    }
  }

  async forceRelease(key: string, fence: number | undefined): Promise<number> {
    // Read first and forced by fence, since the next holder may have its second lock by the time we get to it.
    const seconds = await this.#fallback?.inspect(key).catch(() => undefined);
    const count = await this.backend.grantor.forceRelease(key, fence);
    for (const holder of seconds?.holders ?? []) {
      if (!fence || holder.owner?.endsWith(` #${fence}`))
        await this.#fallback?.forceRelease(key, holder.fence);
    }
    return count;
  }

  async close(): Promise<void> {
    await Promise.all([this.backend.close(), this.#fallback?.close()]);
  }

  #onBackend(ask: Ask, wait: Wait): Promise<Attempt> {
    if (!this.#fallback) return attempt(this.backend, ask, wait);
    return Gathering.run(wait, this.#platform, async (gathering) => {
      const first = await attempt(this.backend, ask, gathering.wait);
      if (!isGrant(first)) return first;
      gathering.keep(first);
      const pair = await this.#pair(first, ask, gathering.wait);
      gathering.keep(pair);
      await gathering.topUp();
      return pair;
    });
  }

  /** If the fallback fails here the call fails: the backend is up, so there is no outage to fail safe from. */
  async #pair(first: Grant, { key, terms }: { key: string; terms: Terms }, wait: Wait): Promise<Grant> {
    if (!this.#fallback) return first;
    // The mark lets a forced release by fence find this lock, even if its holder is gone.
    const mark = first.fence ? ` #${first.fence}` : '';
    const marked = (terms.owner ?? '') + mark;
    const owner = fitsBytes(marked, MAX_OWNER_BYTES) ? marked : mark;
    const second = await this.#fallback.acquire(
      { key, mode: 'me', terms: { ...terms, owner, maxQueue: undefined } },
      wait,
    );
    return new PairedGrant(first, grantOf(second), this.#platform);
  }
}

function isGrant(outcome: Attempt): outcome is Grant {
  return 'scope' in outcome;
}

function grantOfNothing({ ttlMs = DEFAULT_TTL_MS }: Terms): Grant {
  return {
    scope: 'none',
    fence: null,
    ttlMs,
    validUntilMs: Infinity,
    lost: new AbortController().signal,
    renew: async () => {},
    stopRenewing() {},
    release: async () => true,
    detach: () => [],
  };
}
