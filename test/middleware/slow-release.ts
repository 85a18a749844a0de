import { setTimeout } from 'node:timers/promises';
import { createLocks, memory } from '../../sdk/index.ts';

/**
 * A real client whose releases take a while, as they do over a network, so that a response which does not wait for
 * its release overtakes it. `log` gets 'released' after each, and `beforeRelease` runs while the key is still held.
 */
export function slowToRelease(beforeRelease = () => {}) {
  const log = [];
  const locks = createLocks({ backend: memory(), onEvent: ({ type }) => log.push(type) });
  const { withLock } = locks;
  locks.withLock = (key, work, options) => {
    const slowWork = async (lease) => {
      try {
        await work(lease);
      } finally {
        await setTimeout(30);
        await beforeRelease();
      }
    };
    return withLock(key, slowWork, options).finally(() => log.push('released'));
  };
  return { locks, log, holders: async () => (await locks.inspect('k')).holders.length };
}
