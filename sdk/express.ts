export { lock } from './middleware/express.ts';
export type { LockOptions } from './middleware/guard.ts';
