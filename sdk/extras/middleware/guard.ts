/** What every framework's middleware does: wait for a request's key, and hold it while the request is handled. */

import { systemClock } from '../../../src/leasing/clock.ts';
import { Abort, type Cancel, onAbort, type Signal } from '../../../src/leasing/signal.ts';
import { hasCode, LockError } from '../../../src/protocol/lock-error.ts';
import { locksField } from '../../../src/protocol/locks-field.ts';
import { parse } from '../../../src/protocol/schema.ts';
import { duration } from '../../../src/protocol/text.ts';
import { handleBehind } from '../../client/handle-of.ts';
import type { Lease, MultiLease } from '../../client/lease.ts';
import type { Locks } from '../../client/locks.ts';
import { type HttpReply, isRefusal, REFUSAL } from './answers.ts';
import type { Recording } from './idempotency/recording.ts';
import { type OptionsFor, optionsReader, type RequestKey } from './options.ts';

/** A request's lease, as the middleware sees it. */
export interface Hold {
  readonly lease: Pick<Lease, 'signal'>;
  /** Unlike the lease's signal, this does not abort when the client closes, since the key is still held then. */
  readonly lost: Signal;
  /** Why the lease is lost, if it is. It also notices a deadline whose timer has not run yet. */
  loss(): unknown;
  /** Gives the lease up after `afterHangUpMs`, since some responses never end once nobody reads them. */
  startCountdown(): void;
}

/** Handles a request, and settles when its key may be released. With a `recording`, it copies the response into that. */
type Handle = (hold: Hold, recording?: Recording) => Promise<void>;

/**
 * Calls `handle` under the request's key, or gives what to answer in its place. It settles after the release, and
 * rejects if a loss of the lease spoils the response.
 */
export type Guard<Request> = (
  request: Request,
  hungUp: AbortSignal,
  handle: Handle,
) => Promise<'handled' | 'skipped' | HttpReply>;

export const DEFAULT_AFTER_HANG_UP_MS = 30_000;

export function createGuard<Request>(locks: Locks, given: OptionsFor<Request, RequestKey>): Guard<Request> {
  parse(locksField, locks, 'locks');
  const optionsOf = optionsReader(given);

  return async (request, hungUp, handle) => {
    const { key, afterHangUpMs = DEFAULT_AFTER_HANG_UP_MS, ...options } = await optionsOf(request);
    if (key === null) return 'skipped';
    let isGranted = false;
    const work = (lease: Lease | MultiLease) => {
      isGranted = true;
      return hold(lease, afterHangUpMs, handle);
    };
    try {
      await locks.withLock(key, work, { ...options, signal: hungUp });
      return 'handled';
    } catch (error) {
      if (isGranted || !isRefusal(error, hungUp)) throw error;
      return REFUSAL;
    }
  };
}

async function hold(lease: Lease | MultiLease, afterHangUpMs: number, handle: Handle): Promise<void> {
  const lost = new Abort();
  const unlisten = onAbort(lease.signal, (reason) => {
    if (hasCode(reason, 'lease_lost')) lost.abort(reason);
  });

  function loss(): unknown {
    // Reading the signal makes the lease check its deadline.
    void lease.signal;
    return lost.reason;
  }

  function giveUp(error: LockError): void {
    handleBehind(lease).giveUp(error);
    lost.abort(error);
  }

  try {
    await withCountdown(afterHangUpMs, giveUp, (startCountdown) =>
      handle({ lease, lost, loss, startCountdown }),
    );
  } finally {
    unlisten();
  }
}

/** Settles as `run` does, or calls `giveUp` and resolves when the countdown that `run` has started is over. */
export async function withCountdown(
  afterHangUpMs: number,
  giveUp: (error: LockError) => void,
  run: (startCountdown: () => void) => Promise<void>,
): Promise<void> {
  let cancel: Cancel | undefined;
  try {
    await new Promise<void>((resolve, reject) => {
      run(() => {
        cancel ??= systemClock.after(afterHangUpMs, () => {
          const why = `Nobody is waiting for the response, and it did not end within afterHangUpMs, ${duration(afterHangUpMs)}.`;
          giveUp(new LockError('lease_lost', why));
          resolve();
        });
      }).then(resolve, reject);
    });
  } finally {
    cancel?.();
    // A hang-up that comes after this starts no countdown.
    cancel = () => {};
  }
}
