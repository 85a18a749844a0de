export { lock } from './extras/middleware/express/lock.ts';
export type { LockOptions } from './extras/middleware/options.ts';
