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
  isDone,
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

/** Marks the one error that leads further down the chain. */
class Outage {
  readonly error: LockError;

  constructor(error: LockError) {
    this.error = error;
  }
}

/** Rethrows an error, as an `Outage` if it says that a backend cannot be reached. */
function markOutage(error: unknown, wait: Wait): never {
  throw isOutage(error, wait) ? new Outage(error) : error;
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
        ? await orOutage(this.#onBackend(ask, wait))
        : new Outage(
            new LockError('unavailable', `The backend's scope is narrower than minScope "${minScope}".`),
          );
      if (outcome instanceof Outage && fallback) {
        this.#emit({ type: 'fallback', key, error: outcome.error });
        outcome = await orOutage(onFallback(fallback, ask, wait));
      }
      if (!(outcome instanceof Outage)) return outcome;

      if (round === 0) this.#emit({ type: 'failsafe', key, error: outcome.error });
      if (failsafe === 'grant' && covers('none', minScope)) return grantOfNothing(ask.terms);
      if (!wait.outlastOutage || !(useBackend || fallback)) {
        // A caller that retries at once must not starve the timers that would end the outage.
        await sleep(clock, 0, wait.signal);
        throw outcome.error;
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

  #onBackend(ask: Ask, wait: Wait): Promise<Grant | Done> {
    const takeFirst = (each: Wait) =>
      this.backend.acquire(ask, each).catch((error) => markOutage(error, each));
    if (!this.#fallback) return takeFirst(wait);
    return Gathering.run(wait, this.#platform, async (gathering) => {
      const first = await takeFirst(gathering.wait);
      if (isDone(first)) return first;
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

async function onFallback(fallback: Grantor, ask: Ask, wait: Wait): Promise<Grant | Done> {
  const outcome = await fallback.acquire(ask, wait).catch((error) => markOutage(error, wait));
  // A join has no fence, and the fallback's numbers mean nothing beside the backend's.
  return isDone(outcome) ? outcome : new JoinedGrant([outcome]);
}

function orOutage<T>(attempt: Promise<T>): Promise<T | Outage> {
  return attempt.catch((error) => {
    if (error instanceof Outage) return error;
    throw error;
  });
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
