export type { WebLock, WebLockManager, WebLockOptions } from './web-locks/api.ts';
export { webLocks } from './web-locks/web-locks.ts';
