import { once } from 'node:events';
import { expect, vi } from 'vitest';
import { LockError, type LockErrorCode, type Locks } from '../../sdk/index.ts';

/** Retries `check` until it stops throwing. Unlike `expect.poll`, it is safe in concurrent tests. */
export function eventually<T>(check: () => T | Promise<T>) {
  return vi.waitFor(check, { timeout: 30_000, interval: 20 });
}

export async function failsWith(call: Promise<unknown>, code: LockErrorCode, wording: string | RegExp = '') {
  const outcome = await call.catch((error) => error);
  expect(outcome).toBeInstanceOf(LockError);
  expect(outcome).toMatchObject({ code, message: expect.any(String) });
  expect(outcome.message).toMatch(wording);
  await expect(call).rejects.toBe(outcome);
  return outcome as LockError;
}

/** Gives the reason, once the lease's signal has aborted. */
export async function abortOf({ signal }: { signal: AbortSignal }) {
  if (!signal.aborted) await once(signal, 'abort');
  return signal.reason as LockError;
}

/** For a call that is awaited later, or never: its rejection does not count as unhandled. */
export function inBackground<T>(call: Promise<T>) {
  call.catch(() => {});
  return call;
}

/** How many hold the key and how many wait, right now. */
export async function crowd(locks: Locks, key: string) {
  const { holders, waiting } = await locks.inspect(key);
  return { holding: holders.length, waiting };
}

export const NOBODY = { holding: 0, waiting: 0 };

export function untilCrowd(locks: Locks, key: string, wanted: { holding?: number; waiting?: number }) {
  return eventually(async () => expect(await crowd(locks, key)).toMatchObject(wanted));
}

/** Starts each call once the one before has its place in the key's queue, and gives their promises. */
export async function lineUp<T extends (() => Promise<unknown>)[]>(locks: Locks, key: string, ...calls: T) {
  const { waiting } = await crowd(locks, key);
  const started: Promise<unknown>[] = [];
  for (const call of calls) {
    started.push(inBackground(call()));
    await untilCrowd(locks, key, { waiting: waiting + started.length });
  }
  return started as { [At in keyof T]: ReturnType<T[At]> };
}

/** Work that the test controls: `started` gives its first argument, and it runs until `finish` or `fail`. */
export function heldWork<Argument, Result = unknown>() {
  const start = Promise.withResolvers<Argument>();
  const end = Promise.withResolvers<Result>();
  const work = vi.fn((argument: Argument) => {
    start.resolve(argument);
    return end.promise;
  });
  return { work, started: start.promise, finish: end.resolve, fail: end.reject };
}
