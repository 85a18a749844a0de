export { idempotent } from './extras/middleware/hono/idempotent.ts';
export { lock } from './extras/middleware/hono/lock.ts';
export { throttle } from './extras/middleware/hono/throttle.ts';
export type { IdempotentOptions } from './extras/middleware/idempotency/guard.ts';
export type { LockOptions } from './extras/middleware/options.ts';
export type { RouteThrottleOptions } from './extras/middleware/throttle.ts';
