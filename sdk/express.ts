export { idempotent } from './extras/middleware/express/idempotent.ts';
export { lock } from './extras/middleware/express/lock.ts';
export { throttle } from './extras/middleware/express/throttle.ts';
export type { IdempotentOptions } from './extras/middleware/idempotency/guard.ts';
export type { LockOptions } from './extras/middleware/options.ts';
export type { RouteThrottleOptions } from './extras/middleware/throttle.ts';
