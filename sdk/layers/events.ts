import type { LockError } from '../../src/protocol/lock-error.ts';

export interface LockEvent {
  /**
   * `down`, `up`: a probe changed the backend's health. `fallback`, `failsafe`: a call went there.
   * `lost`: a lease was lost.
   */
  type: 'down' | 'up' | 'fallback' | 'failsafe' | 'lost';
  key?: string;
  error?: LockError;
}

export type Emit = (event: LockEvent) => void;
