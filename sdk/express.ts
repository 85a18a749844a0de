export { lock } from './middleware/express/lock.ts';
export type { LockOptions } from './middleware/options.ts';
