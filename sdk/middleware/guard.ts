/** What every framework's middleware does: wait for a request's key, and hold it while the request is handled. */
import { type Cancel, onAbort, systemClock } from '../../src/leasing/runtime.ts';
import { key as keyField, milliseconds } from '../../src/protocol/fields.ts';
import { hasCode, LockError } from '../../src/protocol/lock-error.ts';
import { locksField } from '../../src/protocol/locks-field.ts';
import { callback, optional, parse, record } from '../../src/protocol/schema.ts';
import { duration } from '../../src/protocol/text.ts';
import { type HasHandle, handleOf } from '../client/handle-of.ts';
import type { Lease } from '../client/lease.ts';
import type { Locks } from '../client/locks.ts';
import { type AcquireOptions, acquireFields, termsOf } from '../client/options.ts';

export interface LockOptions<Request> extends Omit<AcquireOptions, 'signal'> {
  /** Returns the key that this request must hold. */
  key: (request: Request) => string | PromiseLike<string>;
  /** How long a handler may go on after its caller has hung up, before it loses the lease. Default 30,000. */
  afterHangUpMs?: number;
}

/** Handles a request, and settles once the whole response is written. `givenUp` aborts if that takes too long. */
type Handle = (lease: Lease, givenUp: AbortSignal) => Promise<void>;

/** Returns false if the request got no lease, and so was not handled. */
type Guard<Request> = (request: Request, hungUp: AbortSignal, handle: Handle) => Promise<boolean>;

/** The answer to a request that got no lease. It names no key, because a key may say more than a caller should know. */
export const REFUSAL = {
  status: 503,
  headers: { 'content-type': 'text/plain; charset=utf-8', 'retry-after': '1' },
  body: 'This is busy or unavailable. Try again shortly.\n',
} as const;

const DEFAULT_AFTER_HANG_UP_MS = 30_000;

export function createGuard<Request>(locks: Locks, given: LockOptions<Request>): Guard<Request> {
  parse(locksField, locks, 'locks');
  // The only signal is the request's own.
  const { signal: _, ...fields } = acquireFields;
  const schema = record({
    key: callback<LockOptions<Request>['key']>(),
    afterHangUpMs: optional(milliseconds(0, Infinity)),
    ...fields,
  });
  const {
    key: keyOf,
    afterHangUpMs = DEFAULT_AFTER_HANG_UP_MS,
    ...options
  } = parse(schema, given, 'options');
  // Options that contradict each other fail when the application starts, and not at its first request.
  termsOf(options);

  return async (request, hungUp, handle) => {
    const key = parse(keyField, await keyOf(request), 'The result of key()');
    let isGranted = false;
    let isHandled = false;
    const work = async (lease: Lease) => {
      isGranted = true;
      await hold(lease, hungUp, afterHangUpMs, handle);
      isHandled = true;
    };
    try {
      await locks.withLock(key, work, { ...options, signal: hungUp });
    } catch (error) {
      // After a loss the handler's response stands, since it may have been sent. The lease's signal told the handler.
      if (isHandled) return true;
      const isRefusal = hungUp.aborted || hasCode(error, 'timeout', 'queue_full', 'unavailable', 'closed');
      if (isGranted || !isRefusal) throw error;
    }
    return isGranted;
  };
}

/** Some handlers never end a response that nobody reads, so a hang-up starts a countdown to the lease's loss. */
async function hold(lease: Lease, hungUp: AbortSignal, afterHangUpMs: number, handle: Handle): Promise<void> {
  const givenUp = new AbortController();
  let cancelCountdown: Cancel | undefined;
  const unlisten = onAbort(hungUp, () => {
    cancelCountdown = systemClock.after(afterHangUpMs, () => {
      const why = `The caller hung up, and the response did not end within afterHangUpMs, ${duration(afterHangUpMs)}.`;
      const loss = new LockError('lease_lost', why);
      (lease as Lease & HasHandle)[handleOf]().giveUp(loss);
      givenUp.abort(loss);
    });
  });
  try {
    await new Promise((resolve, reject) => {
      onAbort(givenUp.signal, resolve);
      handle(lease, givenUp.signal).then(resolve, reject);
    });
  } finally {
    unlisten();
    cancelCountdown?.();
  }
}
