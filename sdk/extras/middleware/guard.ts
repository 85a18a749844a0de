/** What every framework's middleware does: wait for a request's key, and hold it while the request is handled. */
import { Abort, type Cancel, onAbort, type Signal, systemClock } from '../../../src/leasing/runtime.ts';
import { hasCode, LockError } from '../../../src/protocol/lock-error.ts';
import { locksField } from '../../../src/protocol/locks-field.ts';
import { parse } from '../../../src/protocol/schema.ts';
import { duration } from '../../../src/protocol/text.ts';
import { type HasHandle, handleOf } from '../../client/handle-of.ts';
import type { Lease, MultiLease } from '../../client/lease.ts';
import type { Locks } from '../../client/locks.ts';
import { type OptionsFor, optionsReader, type RequestKey } from './options.ts';

/** A request's lease, as the middleware sees it. */
export interface Hold {
  readonly lease: Lease | MultiLease;
  /** Unlike the lease's signal, this does not abort when the client closes, since the key is still held then. */
  readonly lost: Signal;
  /** Why the lease is lost, if it is. It also notices a deadline whose timer has not run yet. */
  loss(): unknown;
  /** Gives the lease up after `afterHangUpMs`, since some responses never end once nobody reads them. */
  startCountdown(): void;
}

/** Handles a request, and settles when its key may be released. */
type Handle = (hold: Hold) => Promise<void>;

/** It settles after the release, and rejects with `lease_lost` if the lease did not last until then. */
type Guard<Request> = (
  request: Request,
  hungUp: AbortSignal,
  handle: Handle,
) => Promise<'handled' | 'refused' | 'skipped'>;

const DEFAULT_AFTER_HANG_UP_MS = 30_000;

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
      const isRefusal = hungUp.aborted || hasCode(error, 'timeout', 'queue_full', 'unavailable', 'closed');
      if (isGranted || !isRefusal) throw error;
      return 'refused';
    }
  };
}

async function hold(lease: Lease | MultiLease, afterHangUpMs: number, handle: Handle): Promise<void> {
  const lost = new Abort();
  const givenUp = new Abort();
  let cancelCountdown: Cancel | undefined;
  const unlisten = onAbort(lease.signal, (reason) => {
    if (hasCode(reason, 'lease_lost')) lost.abort(reason);
  });

  function loss(): unknown {
    // Reading the signal makes the lease check its deadline.
    void lease.signal;
    return lost.reason;
  }

  function giveUp(): void {
    const why = `Nobody is waiting for the response, and it did not end within afterHangUpMs, ${duration(afterHangUpMs)}.`;
    const error = new LockError('lease_lost', why);
    (lease as Lease & HasHandle)[handleOf]().giveUp(error);
    lost.abort(error);
    givenUp.abort();
  }

  function startCountdown(): void {
    cancelCountdown ??= systemClock.after(afterHangUpMs, giveUp);
  }

  try {
    await new Promise((resolve, reject) => {
      onAbort(givenUp, resolve);
      handle({ lease, lost, loss, startCountdown }).then(resolve, reject);
    });
  } finally {
    unlisten();
    cancelCountdown?.();
    // A hang-up that comes after this starts no countdown.
    cancelCountdown = () => {};
  }
}
