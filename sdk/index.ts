import { platform } from '#platform';
import { createLocksOn } from './client.ts';
import type { Locks, LocksOptions } from './locks.ts';

export { LockError, type LockErrorCode } from '../src/core/lock-error.ts';
export type { Json } from '../src/core/messages.ts';
export type { Scope } from '../src/leasing/grantor.ts';
export type { Backend } from './backend.ts';
export { type EdgeOptions, edge } from './backends/edge/edge.ts';
export { failover } from './backends/failover.ts';
export type { Health } from './backends/health.ts';
export { memory } from './backends/memory.ts';
export { quorum } from './backends/quorum.ts';
export type { LockEvent } from './events.ts';
export type { Lease, MultiLease } from './lease.ts';
export type { ForAnyResult, KeyStatus, Locks, LocksOptions } from './locks.ts';
export type { AcquireOptions, ResumeOptions } from './options.ts';
export type { SingleflightOptions } from './singleflight.ts';

/** Makes a client. It does no I/O until its first call, so it may be made at module scope, in a Worker too. */
export function createLocks(options?: LocksOptions): Locks {
  return createLocksOn(platform, options);
}
