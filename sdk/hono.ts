export { lock } from './middleware/hono/lock.ts';
export type { LockOptions } from './middleware/options.ts';
