import type { Locks } from '../../sdk/index.ts';
import { eventually } from './lock-checks.ts';

/** Takes the key again and again until the client grants it by itself, and returns that lease. */
export function untilKept(locks: Locks, key: string) {
  return eventually(async () => {
    for (let tries = 0; tries < 10; tries++) {
      const last = await locks.withLock(key, ({ fence }) => fence as number, { keepMs: 1000 });
      const lease = await locks.acquire(key, { keepMs: 1000 });
      // A grant from the key would be above the whole block of the last one.
      if (lease.fence === last + 1) return lease;
      await lease.release();
    }
    throw new Error('The key was not kept.');
  });
}
