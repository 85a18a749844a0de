import { quote } from './text.ts';

export type LockErrorCode =
  // The key was found busy. No other cause has this code, since callers skip work on it.
  | 'timeout'
  // The queue is full, or the backend is alive but overloaded. The key may be free, and this is no outage.
  | 'queue_full'
  | 'unavailable'
  | 'lease_lost'
  | 'invalid'
  | 'unauthorized'
  | 'forbidden'
  | 'closed';

const BRAND = Symbol.for('herdlock.LockError');

/** Every failure of Herdlock's own. Branch on `code`; `message` is for people. */
export class LockError extends Error {
  // Node prints an error's class name, which a user's minifier would otherwise change.
  static override readonly name = 'LockError';
  override readonly name = 'LockError';
  readonly code: LockErrorCode;

  constructor(code: LockErrorCode, message: string, options?: { cause?: unknown }) {
    super(message, options?.cause === undefined ? undefined : options);
    this.code = code;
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
  return new LockError(error.code, `Lock ${quote(key)}: ${error.message}`, { cause: error.cause });
}
