export type { LockOptions } from './middleware/guard.ts';
export { lock } from './middleware/hono.ts';
