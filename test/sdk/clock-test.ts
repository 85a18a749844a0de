import { vi } from 'vitest';
import { createLocks, type LockEvent, type Locks, type LocksOptions } from '../../sdk/index.ts';
import { type TestBackend, testBackend } from '../../sdk/testing.ts';
import { test as lockTest } from '../support/lock-test.ts';

export const advance = (ms: number) => vi.advanceTimersByTimeAsync(ms);

/** Follows a call without awaiting it. `state` is `pending`, `resolved` or `rejected`. */
export function follow<T>(call: Promise<T>) {
  const followed: { state: string; value?: T; error?: unknown } = { state: 'pending' };
  call.then(
    (value) => Object.assign(followed, { state: 'resolved', value }),
    (error) => Object.assign(followed, { state: 'rejected', error }),
  );
  return followed;
}

/** Lets the fake clock run until the call has ended, and gives its outcome. */
export async function inTime<T>(call: Promise<T>) {
  const followed = follow(call);
  await advance(0);
  for (let turns = 0; followed.state === 'pending'; turns++) {
    if (turns === 10_000) throw new Error('The call never ended.');
    await vi.advanceTimersToNextTimerAsync();
  }
  return call;
}

/**
 * A test on vitest's fake clock, as an application would write it.
 * `client(options)` makes a client of this test's `backend`, which reports to `events`.
 */
export const test = lockTest.extend<{
  backend: TestBackend;
  events: LockEvent[];
  client(options?: LocksOptions): Locks;
  locks: Locks;
  rival: Locks;
}>({
  backend: [
    async ({ task: _ }, use) => {
      vi.useFakeTimers();
      await use(testBackend());
      vi.useRealTimers();
    },
    { auto: true },
  ],
  events: async ({ task: _ }, use) => use([]),
  client: async ({ backend, events }, use) =>
    use((options) => createLocks({ backend, onEvent: (event) => events.push(event), ...options })),
  locks: async ({ client }, use) => use(client()),
  rival: async ({ client }, use) => use(client()),
});
