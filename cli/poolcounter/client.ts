import type { Lease, Locks } from '../../sdk/index.ts';
import { hasCode, LockError } from '../../src/protocol/lock-error.ts';
import { quote } from '../../src/protocol/text.ts';
import type { Acquire } from './commands.ts';
import { errorReply } from './error-reply.ts';
import type { Stats } from './stats.ts';

/** The daemon's limit for one connection, in which a wait counts as a lock. */
const MAX_LOCKS = 4;

export interface GatewayContext {
  locks: Locks;
  stats: Stats;
  onFailure(error: unknown): void;
}

interface HeldLock {
  key: string;
  lease: Lease;
  uncount: ReturnType<Stats['hold']>;
}

interface PendingLock {
  key: string;
  /** Leaves the queue without a reply. */
  cancel(): Promise<void>;
}

/** The locks of one connection, and what each command does to them. Its methods are called one at a time. */
export class GatewayClient {
  readonly #context: GatewayContext;
  readonly #reply: (line: string) => void;
  /** Oldest first. */
  #holds: HeldLock[] = [];
  #wait: PendingLock | undefined;

  constructor(context: GatewayContext, reply: (line: string) => void) {
    this.#context = context;
    this.#reply = reply;
  }

  /** The keys that it holds or waits for, oldest first. */
  get keys(): string[] {
    return [...this.#holds, ...(this.#wait ? [this.#wait] : [])].map(({ key }) => key);
  }

  get waiting(): boolean {
    return this.#wait !== undefined;
  }

  /** The reply to any acquire, if the connection may not make one now. */
  refusal(): string | undefined {
    const { counters } = this.#context.stats;
    if (this.keys.length >= MAX_LOCKS) {
      counters.lock_mismatch++;
      return 'LOCK_HELD';
    }
    if (!this.#wait) return undefined;
    counters.lock_while_waiting++;
    return 'ERROR WAIT_FOR_RESPONSE';
  }

  /** Resolves once the request has its reply or its place in the queue. */
  acquire(request: Acquire): Promise<void> {
    return new Promise((placed) => {
      const cancelled = new AbortController();
      let uncount: ReturnType<Stats['wait']> | undefined;
      const onQueued = () => {
        uncount ??= this.#context.stats.wait(request);
        placed();
      };
      const answered = this.#ask(request, cancelled.signal, onQueued).then(async (outcome) => {
        this.#wait = undefined;
        if (cancelled.signal.aborted) {
          uncount?.(undefined);
          if (typeof outcome !== 'string') await outcome.release();
          return;
        }
        const reply = typeof outcome === 'string' ? outcome : 'LOCKED';
        uncount?.(reply);
        if (typeof outcome !== 'string') this.#hold(request.key, outcome);
        if (reply === 'QUEUE_FULL') this.#context.stats.counters.full_queues++;
        this.#reply(reply);
        placed();
      });
      this.#wait = {
        key: request.key,
        cancel: () => {
          cancelled.abort();
          return answered;
        },
      };
    });
  }

  /** Ends the newest lock, or the wait. Only the end of a lock tells the waiters that the work is done. */
  async release(): Promise<void> {
    const released = await this.#releaseNewest();
    this.#context.stats.counters[released ? 'total_releases' : 'release_mismatch']++;
    this.#reply(released ? 'RELEASED' : 'NOT_LOCKED');
  }

  /** Gives up a key after a disconnect: the work is not done, so the next waiter must do it. */
  async drop(key: string): Promise<void> {
    if (this.#wait?.key === key) await this.#wait.cancel();
    const dropped = this.#holds.filter((hold) => hold.key === key);
    this.#holds = this.#holds.filter((hold) => hold.key !== key);
    for (const { uncount } of dropped) uncount('dropped');
    await Promise.all(dropped.map(({ lease }) => lease.release()));
  }

  /**
   * Returns whether there was anything to end. A lock that was lost counts too, because MediaWiki goes on
   * believing that it holds a lock until it hears RELEASED.
   */
  async #releaseNewest(): Promise<boolean> {
    if (this.#wait) {
      await this.#wait.cancel();
      return true;
    }
    const hold = this.#holds.pop();
    if (!hold) return false;
    hold.uncount('finished');
    // The reply hides a loss, so the log must show it. One that was known before is there already.
    if (!(await hold.lease.complete()) && !hold.lease.signal.aborted) {
      const message = `The lock on ${quote(hold.key)} was lost before its RELEASE.`;
      this.#context.onFailure(new LockError('lease_lost', message));
    }
    return true;
  }

  // A lost lease stays among the holds, or its RELEASE would free the lock beneath it.
  #hold(key: string, lease: Lease): void {
    this.#holds.push({ key, lease, uncount: this.#context.stats.hold(key) });
    lease.signal.addEventListener('abort', () => this.#context.onFailure(lease.signal.reason));
  }

  /** Gives the lease, or the reply that says why there is none. */
  async #ask(request: Acquire, signal: AbortSignal, onQueued: () => void): Promise<Lease | string> {
    const { locks, onFailure } = this.#context;
    const { key, limit, maxQueue, waitMs } = request;
    const options = { limit, maxQueue, waitMs, graceMs: 0, signal, onQueued };
    try {
      if (request.mode === 'me') return await locks.acquire(key, options);
      const outcome = await locks.acquireForAny(key, options);
      return outcome.status === 'locked' ? outcome.lease : 'DONE';
    } catch (error) {
      if (hasCode(error, 'timeout', 'queue_full')) return error.code.toUpperCase();
      if (!signal.aborted) onFailure(error);
      return errorReply(error);
    }
  }
}
