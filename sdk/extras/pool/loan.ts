import { LockError } from '../../../src/protocol/lock-error.ts';
import { asyncDispose } from '../../client/lease.ts';
import type { PoolItem } from './idle-items.ts';

/** One object, lent until `release` or `discard`. Neither rejects, and only the first call counts. */
export interface Loan<T> extends AsyncDisposable {
  /** Throws once the loan has ended, because the object may be someone else's by then. */
  readonly value: T;
  /**
   * Aborts with `lease_lost` if the guard's lease is lost: the object stays lent, but no longer counts against the
   * limit. Aborts with `closed` when the guard's client closes, which waits for the loan to end.
   */
  readonly signal: AbortSignal;
  /** Gives the object back. */
  release(): Promise<void>;
  /** Destroys the object, which leaves room for a new one. */
  discard(): Promise<void>;
}

export type LoanEnding = 'release' | 'discard';

export function createLoan<T>(
  item: PoolItem<T>,
  signal: AbortSignal,
  end: (ending: LoanEnding) => Promise<void>,
): Loan<T> {
  let open = true;
  let ended: Promise<void>;
  const endOnce = (ending: LoanEnding) => (): Promise<void> => {
    if (open) {
      open = false;
      ended = end(ending);
    }
    return ended;
  };
  return {
    get value() {
      if (open) return item.value;
      throw new LockError('closed', 'This loan has ended. Acquire another to use an object of the pool.');
    },
    signal,
    release: endOnce('release'),
    discard: endOnce('discard'),
    [asyncDispose]: endOnce('release'),
  };
}
