export type { WebLock, WebLockManager, WebLockOptions } from './extras/web-locks/api.ts';
export { webLocks } from './extras/web-locks/web-locks.ts';
