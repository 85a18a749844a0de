/*
 * A caller takes three things in turn: a permit, a share of the guard, an object. The permit comes first so
 * that a process never sits on a share of the fleet's limit that it has no room to use. They go back in
 * reverse, so an object is reset or destroyed before anyone else may have its share.
 */
import { platform } from '#platform';
import { onAbort } from '../../../src/leasing/signal.ts';
import { DEFAULT_WAIT_MS } from '../../../src/protocol/limits.ts';
import { LockError } from '../../../src/protocol/lock-error.ts';
import { callback, parse } from '../../../src/protocol/schema.ts';
import { duration } from '../../../src/protocol/text.ts';
import { asyncDispose } from '../../client/lease.ts';
import { refuseGenerator } from '../../client/work.ts';
import { acquireForWork, type WorkLease } from '../../client/work-lease.ts';
import { IdleItems, type PoolItem } from './idle-items.ts';
import { createLoan, type Loan } from './loan.ts';
import { type PoolOptions, poolOptions, readSignal } from './options.ts';
import { Permits } from './permits.ts';

export interface PoolStats {
  /** Objects that exist, counting those being made or destroyed. */
  readonly size: number;
  readonly idle: number;
  /** Loans that have not ended. */
  readonly inUse: number;
  /** Callers who have no object yet. */
  readonly waiting: number;
}

export interface Pool<T> extends AsyncDisposable {
  /** Lends an object to `work`, and always takes it back. Rejects if the guard's lease was lost meanwhile. */
  use<R>(
    work: (value: T, loan: Loan<T>) => R | PromiseLike<R>,
    options?: { signal?: AbortSignal },
  ): Promise<R>;
  /** `signal` covers the wait only. */
  acquire(options?: { signal?: AbortSignal }): Promise<Loan<T>>;
  readonly stats: PoolStats;
  /** Rejects the waiters with `closed`, waits for the loans to end, and destroys every object. */
  close(): Promise<void>;
}

interface ItemAndShare<T> {
  item: PoolItem<T>;
  share: WorkLease | undefined;
}

export function createPool<T>(given: PoolOptions<T>): Pool<T> {
  const options = parse(poolOptions, given, 'options') as PoolOptions<T>;
  const { clock } = platform;
  const { max, guard } = options;
  const waitMs = options.waitMs ?? DEFAULT_WAIT_MS;
  const permits = new Permits(max);
  const items = new IdleItems(options);
  const waits = new Set<AbortController>();
  const unguarded = new WeakSet<Loan<T>>();
  let inUse = 0;
  let closing: Promise<void> | undefined;

  async function take(signal: AbortSignal): Promise<ItemAndShare<T>> {
    if (waitMs === 0 && permits.full) throw timedOut();
    const deadlineMs = clock.nowMs() + waitMs;
    await permits.acquire(signal);
    let share: WorkLease | undefined;
    try {
      if (guard) {
        const leftMs = Math.max(0, deadlineMs - clock.nowMs());
        share = await acquireForWork(guard.locks, guard.key, { limit: guard.limit, waitMs: leftMs, signal });
      }
      return { item: await items.take(signal), share };
    } catch (error) {
      await leave(share);
      throw error;
    }
  }

  /** Gives whether the lease was still held. */
  async function leave(share: WorkLease | undefined): Promise<boolean> {
    const held = (await share?.release()) ?? true;
    permits.release();
    return held;
  }

  function lend({ item, share }: ItemAndShare<T>): Loan<T> {
    inUse++;
    const loan = createLoan(item, (share ?? new AbortController()).signal, async (ending) => {
      inUse--;
      await (ending === 'release' ? items.giveBack(item) : items.destroy(item));
      if (!(await leave(share))) unguarded.add(loan);
    });
    return loan;
  }

  function acquire(waitOptions?: unknown): Promise<Loan<T>> {
    const loan = new Promise<Loan<T>>((resolve, reject) => {
      const signal = readSignal(waitOptions);
      signal?.throwIfAborted();
      if (closing) throw closed();
      const wait = new AbortController();
      const unlisten = onAbort(signal, (reason) => wait.abort(reason));
      const stopTimer = clock.after(waitMs || Infinity, () => wait.abort(timedOut()));
      const stopWaiting = () => {
        waits.delete(wait);
        stopTimer();
        unlisten();
      };
      const fail = (error: unknown) => {
        stopWaiting();
        reject(error);
      };
      waits.add(wait);
      // The caller hears at once. A hook that is running cannot be stopped, and keeps the permit until it ends.
      onAbort(wait.signal, fail);
      take(wait.signal).then(async (taken) => {
        if (taken.share?.signal.aborted) wait.abort(taken.share.signal.reason);
        if (wait.signal.aborted) {
          await items.add(taken.item);
          await leave(taken.share);
        } else {
          stopWaiting();
          resolve(lend(taken));
        }
      }, fail);
    });
    platform.keepAlive(loan);
    return loan;
  }

  const use: Pool<T>['use'] = async (work, waitOptions) => {
    parse(callback(), work, 'work');
    const loan = await acquire(waitOptions);
    let result: Awaited<ReturnType<typeof work>>;
    try {
      result = await work(loan.value, loan);
      mustBeFinished(result);
    } finally {
      await loan.release();
    }
    if (!unguarded.has(loan)) return result;
    throw loan.signal.reason ?? new LockError('lease_lost', "The guard's lease ran out during the work.");
  };

  async function drain(): Promise<void> {
    for (const wait of waits) wait.abort(closed());
    await Promise.all([items.close(), permits.allFree()]);
  }

  function close(): Promise<void> {
    closing ??= drain();
    return closing;
  }

  function timedOut(): LockError {
    return new LockError(
      'timeout',
      `Timed out after ${duration(waitMs)} waiting for an object of the pool (${inUse} of ${max} in use). ` +
        `Check that every loan is released, or raise ${guard ? 'guard.limit, ' : ''}max or waitMs.`,
    );
  }

  return {
    use,
    acquire,
    get stats() {
      return { size: items.size, idle: items.idle, inUse, waiting: waits.size };
    },
    close,
    [asyncDispose]: close,
  };
}

/** A generator's body would use the object after it has gone back. A loan has no `holdFor`, so the advice differs. */
function mustBeFinished(result: unknown): void {
  try {
    refuseGenerator(result);
  } catch {
    throw new LockError(
      'invalid',
      'work returns a generator, which would run after the loan. Call acquire() inside it.',
    );
  }
}

function closed(): LockError {
  return new LockError('closed', 'The pool is closed.');
}
