import { expect, test } from 'vitest';
import { createLocks, memory } from '../../sdk/index.ts';

test.each([
  ['aborted', (signal) => expect(signal.aborted).toBe(true)],
  ['reason', (signal) => expect(signal.reason.code).toBe('lease_lost')],
  ['throwIfAborted', (signal) => expect(() => signal.throwIfAborted()).toThrow('ran out')],
])('after a pause, a signal that was read before it shows the loss in %s', async (_, check) => {
  await using locks = createLocks({ backend: memory() });
  const { signal } = await locks.acquire('k', { ttlMs: 100 });
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 150);
  check(signal);
});
