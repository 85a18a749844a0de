import { join } from 'node:path';
import { Mutex } from 'async-mutex';
import { lock } from 'proper-lockfile';
import { keyByKey, POLL_MS, type System } from './system.ts';

// A count of retries would have the library build and sort that many timeouts on every call.
const retries = { forever: true, retries: 1, factor: 1, minTimeout: POLL_MS, maxTimeout: POLL_MS };

export const properLockfile: System = {
  name: 'proper-lockfile',
  connect: async ({ folder }) => ({
    acquire: keyByKey((key) => lock(join(folder, key), { realpath: false, retries })),
    close() {},
  }),
};

const mutexes = new Map<string, Mutex>();

function mutexOf(key: string): Mutex {
  const mutex = mutexes.get(key) ?? new Mutex();
  mutexes.set(key, mutex);
  return mutex;
}

export const asyncMutex: System = {
  name: 'async-mutex',
  connect: async () => ({
    acquire: keyByKey(async (key) => {
      const release = await mutexOf(key).acquire();
      return async () => release();
    }),
    withLock: (key, work) => mutexOf(key).runExclusive(work),
    close() {},
  }),
};
