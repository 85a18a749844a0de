export { lock } from './extras/middleware/hono/lock.ts';
export type { LockOptions } from './extras/middleware/options.ts';
