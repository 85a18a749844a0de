import type { Grant } from '../../src/leasing/locker.ts';
import type { LockError } from '../../src/protocol/lock-error.ts';

/** The way from a lease to the state behind it. It is registered, because `require` and `import` may load two copies. */
export const handleOf: unique symbol = Symbol.for('herdlock.handleOf');

/** What every lease has besides its public members. */
export interface HasHandle {
  [handleOf](): {
    readonly grant: Grant;
    signal(): AbortSignal;
    giveUp(error: LockError): void;
    /** Tells of the grant's own release, which a nested call or a stream may put off. A detach is not one. */
    onEnd(listener: (wasHeld: boolean) => void): void;
  };
}

/** Returns the state behind a lease that a client made. The public types leave the way to it out. */
export function handleBehind(lease: {
  readonly signal: AbortSignal;
}): ReturnType<HasHandle[typeof handleOf]> {
  return (lease as typeof lease & HasHandle)[handleOf]();
}
