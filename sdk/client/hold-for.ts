/**
 * Ties a stream to a lease: the lease lasts until the stream is over, and the stream fails if the lease does.
 *
 * A cancelled stream keeps the key until its source has cleaned up. A generator gets there at its next `yield`.
 */

import type { Clock } from '../../src/leasing/clock.ts';
import { Abort, type Cancel, onAbort, type Signal } from '../../src/leasing/signal.ts';
import { LockError } from '../../src/protocol/lock-error.ts';
import { duration } from '../../src/protocol/text.ts';
import type { Reader } from './streams.ts';

/** One stream's share in a lease. */
export interface StreamHold {
  /** Aborts when the lease is lost or its client closes. */
  readonly interrupted: Signal;
  /** How long the stream may go unread. */
  readonly unreadMs: number;
  /** Whether the holder has let go, so that only streams keep the lease. */
  isHandedOver(): boolean;
  /** Runs the stream's own code as a part of the holder's work. */
  run<T>(step: () => T): T;
  /** Throws if the lease is lost, also where the timer of its deadline has not run yet. */
  check(): void;
  /** Gives the share back. It rejects if the lease turns out to have been lost. */
  release(): Promise<void>;
}

const DONE = { done: true, value: undefined };

/** Returns a reader that passes `source` on, and releases `hold` after the last of the source's code has run. */
export function holdWhileRead(source: Reader, hold: StreamHold, clock: Clock): Required<Reader> {
  const failed = new Abort();
  let pendingReads = 0;
  let cancelTimer: Cancel | undefined;
  let ended: Promise<void> | undefined;

  function end(cleanUp?: () => Promise<unknown>): Promise<void> {
    cancelTimer?.();
    ended ??= Promise.resolve()
      .then(cleanUp && (() => hold.run(cleanUp)))
      .finally(() => {
        unlisten();
        return hold.release();
      }) as Promise<void>;
    return ended;
  }

  async function cancel(reason?: unknown): Promise<void> {
    await end(() => source.cancel(reason)).catch(() => {});
  }

  /** The reader hears of it at once, even if the source is slow to stop. */
  function fail(error: unknown): void {
    if (ended) return;
    void cancel(error);
    failed.abort(error);
  }

  function waitForRead(): void {
    if (ended || pendingReads > 0) return;
    cancelTimer = clock.after(hold.unreadMs, () => {
      if (!hold.isHandedOver()) return waitForRead();
      fail(new LockError('lease_lost', `Nobody read the stream for ${duration(hold.unreadMs)}.`));
    });
  }

  async function readSource(): ReturnType<Reader['read']> {
    hold.check();
    const result = await hold.run(() => source.read());
    // The end is passed on after the release, so that whoever sees it finds the key free.
    if (result.done) await end();
    else hold.check();
    return result;
  }

  async function read(): ReturnType<Reader['read']> {
    failed.throwIfAborted();
    if (ended) return DONE;
    cancelTimer?.();
    pendingReads++;
    let stopListening: Cancel | undefined;
    try {
      return await new Promise((resolve, reject) => {
        stopListening = onAbort(failed, reject);
        readSource().then(resolve, (error) => cancel(error).then(() => reject(error)));
      });
    } finally {
      stopListening?.();
      pendingReads--;
      waitForRead();
    }
  }

  const closed = new Promise((_, reject) => onAbort(failed, reject));
  closed.catch(() => {});
  source.closed?.catch(fail);
  const unlisten = onAbort(hold.interrupted, fail);
  waitForRead();
  return { read, cancel, closed };
}
