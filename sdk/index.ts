export type { Scope } from '../src/leasing/locker.ts';
export { LockError, type LockErrorCode } from '../src/protocol/lock-error.ts';
export type { Json } from '../src/protocol/messages.ts';
export type { Backend } from './backends/backend.ts';
export { type EdgeOptions, edge } from './backends/edge/edge.ts';
export { memory } from './backends/memory/memory.ts';
export { createLocks } from './client/create-locks.ts';
export type { SingleflightOptions } from './client/flight.ts';
export type { Lease, MultiLease } from './client/lease.ts';
export type { CloseOptions, ForAnyResult, KeyStatus, Locks, LocksOptions } from './client/locks.ts';
export type { Attempt, OnceOptions } from './client/once.ts';
export type {
  AcquireOptions,
  AdminOptions,
  LimitOptions,
  ResumeOptions,
  WatchOptions,
} from './client/options.ts';
export type { Spend, ThrottleOptions } from './client/throttle.ts';
export type { LockEvent } from './layers/events.ts';
export { failover } from './layers/failover.ts';
export type { Health } from './layers/health.ts';
export { quorum } from './layers/quorum.ts';
