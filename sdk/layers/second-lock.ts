import {
  type Grant,
  grantOf,
  isDone,
  isOutage,
  type Locker,
  layer,
  type Scope,
  SecondLockError,
  type Ticket,
  type WaitOptions,
} from '../../src/leasing/locker.ts';
import type { Runtime } from '../../src/leasing/runtime.ts';
import { allOrNone, renewAged } from '../../src/leasing/several/all-or-none.ts';
import { GrantSet } from '../../src/leasing/several/grant-set.ts';
import { onAbort } from '../../src/leasing/signal.ts';
import { MAX_OWNER_BYTES } from '../../src/protocol/limits.ts';
import type { LockError } from '../../src/protocol/lock-error.ts';
import type { ReleaseOptions } from '../../src/protocol/messages.ts';
import { fitsBytes } from '../../src/protocol/text.ts';

/**
 * Follows each lock on the backend with the same key's lock on the fallback. That second lock is what keeps
 * out a neighbour who finds the backend unreachable and goes to the fallback alone.
 */
export function withSecondLock(backend: Locker, fallback: Locker, runtime: Runtime): Locker {
  async function addSecond(
    first: Grant,
    { key, terms }: Pick<Ticket, 'key' | 'terms'>,
    wait: WaitOptions,
  ): Promise<Grant> {
    // The fence in the owner's name lets a forced release by fence find this lock, even if its holder is gone.
    const mark = first.fence ? ` #${first.fence}` : '';
    const marked = (terms.owner ?? '') + mark;
    const owner = fitsBytes(marked, MAX_OWNER_BYTES) ? marked : mark;
    try {
      const second = await fallback.acquire(
        { key, mode: 'me', terms: { ...terms, owner, maxQueue: undefined } },
        wait,
      );
      return new PairedGrant(first, grantOf(second), runtime);
    } catch (error) {
      throw isOutage(error, wait)
        ? new SecondLockError(error.code, error.message, { cause: error.cause })
        : error;
    }
  }

  return layer(backend, {
    acquire(request, wait) {
      return allOrNone(wait, runtime, async (attempt) => {
        const first = await backend.acquire(request, attempt.wait);
        if (isDone(first)) return first;
        attempt.add(first);
        const pair = await addSecond(first, request, attempt.wait);
        attempt.add(pair);
        await renewAged(attempt.held, runtime);
        return pair;
      });
    },

    async resume(ticket, wait) {
      let grant = await backend.resume(ticket, wait);
      try {
        grant = await addSecond(grant, ticket, wait);
        grant.lost.throwIfAborted();
        return grant;
      } catch (error) {
        // The lease is not released, so the ticket stays good for another try.
        grant.detach();
        throw error;
      }
    },

    async forceRelease(key, fence, reason) {
      // The second locks are read first and forced by fence, since the next holder may have taken its own by then.
      const seconds = await fallback.inspect(key).catch(() => undefined);
      const count = await backend.forceRelease(key, fence, reason);
      for (const holder of seconds?.holders ?? []) {
        if (!fence || holder.owner?.endsWith(` #${fence}`)) await fallback.forceRelease(key, holder.fence);
      }
      return count;
    },

    async close() {
      await Promise.all([backend.close(), fallback.close()]);
    },
  });
}

/** If the first lock is lost, the work may still be running, so the second goes on renewing until the release. */
class PairedGrant extends GrantSet {
  readonly #first: Grant;
  readonly #second: Grant;
  readonly #runtime: Runtime;

  constructor(first: Grant, second: Grant, runtime: Runtime) {
    super([first, second], 2, 'renew');
    this.#first = first;
    this.#second = second;
    this.#runtime = runtime;
    onAbort(first.lost, (error) => {
      if ((error as LockError).cause === 'forced') this.#releaseSecond();
    });
  }

  override get scope(): Scope {
    return this.#first.scope;
  }

  override get fence(): number | null {
    return this.#first.fence;
  }

  override stopRenewing(afterLoss?: boolean): void {
    this.#first.stopRenewing();
    if (!afterLoss) this.#second.stopRenewing();
  }

  override async release(options: ReleaseOptions = {}): Promise<boolean> {
    const each = this.optionsForParts(options);
    const heldSecond = await this.#second.release(each);
    return (await this.#first.release(each)) && heldSecond;
  }

  /** Whoever resumes may be on another host, where it could never release this one's second lock. */
  override detach(): Ticket[] {
    this.#releaseSecond();
    return this.#first.detach();
  }

  #releaseSecond(): void {
    this.#runtime.keepAlive(this.#second.release({ unused: true }));
  }
}
