import { quote } from './text.ts';

export type LockErrorCode =
  // The key was found busy. No other cause has this code, since callers skip work on it.
  | 'timeout'
  // The queue is full, or the backend is alive but overloaded. The key may be free, and this is no outage.
  | 'queue_full'
  | 'unavailable'
  | 'lease_lost'
  // `once` was called with another fingerprint than the work that runs, or has succeeded, under the key.
  | 'mismatch'
  | 'invalid'
  | 'unauthorized'
  | 'forbidden'
  | 'closed';

interface ErrorDetails {
  cause?: unknown;
  retryAfterMs?: number;
  value?: unknown;
}

const BRAND = Symbol.for('herdlock.LockError');

/** Every failure of Herdlock's own. Branch on `code`; `message` is for people. */
export class LockError extends Error {
  // Node prints an error's class name, which a user's minifier would otherwise change.
  static override readonly name = 'LockError';
  override readonly name = 'LockError';
  readonly code: LockErrorCode;
  /** On a `timeout` from `throttle`: about when the same call would be served. */
  declare readonly retryAfterMs?: number;
  /** On an error from `once` after its work had finished: what the work returned. */
  declare readonly value?: unknown;

  constructor(code: LockErrorCode, message: string, { cause, ...details }: ErrorDetails = {}) {
    super(message, cause === undefined ? undefined : { cause });
    this.code = code;
    Object.assign(this, details);
  }

  static {
    // One process may have several copies of the package, and `instanceof LockError` must hold across them.
    Object.defineProperty(LockError.prototype, BRAND, { value: true });
    Object.defineProperty(LockError, Symbol.hasInstance, {
      value(this: typeof LockError, value: object) {
        return this === LockError
          ? BRAND in Object(value)
          : Object.prototype.isPrototypeOf.call(this.prototype, value);
      },
    });
  }
}

export function hasCode(error: unknown, ...codes: LockErrorCode[]): error is LockError {
  return error instanceof LockError && codes.includes(error.code);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Names the key in an error from the layers that do not know it. An abort's reason passes as it is. */
export function aboutKey(key: string, error: unknown, signal?: { reason: unknown }): unknown {
  if (!(error instanceof LockError) || error === signal?.reason) return error;
  const { code, message, cause, retryAfterMs } = error;
  return new LockError(code, `Lock ${quote(key)}: ${message}`, {
    cause,
    ...(retryAfterMs && { retryAfterMs }),
  });
}
