import type { LockError } from '../../src/protocol/lock-error.ts';

export interface LockEvent {
  /**
   * `down`, `up`: a probe changed the backend's health. `fallback`, `failsafe`: a call went there.
   * `lost`: a lease was lost. `degraded`: the backend works, but without something that it should have, such as
   * wake-ups. `unshared`: a result could not be passed on to other callers. For these three, `error` says why.
   * Later releases may add types.
   */
  type: 'down' | 'up' | 'fallback' | 'failsafe' | 'lost' | 'degraded' | 'unshared';
  key?: string;
  error?: LockError;
}

export type Emit = (event: LockEvent) => void;
