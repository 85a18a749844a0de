import { systemClock, systemRandomBytes } from '../../src/leasing/runtime.ts';
import { openWithPass } from './pass-socket.ts';
import type { AsyncStorageClass, Platform } from './platform.ts';
import { processEnv } from './process-env.ts';

/** Browsers, and edge runtimes that have only the web's interfaces. */
export const platform: Platform = {
  clock: systemClock,
  randomBytes: systemRandomBytes,
  keepAlive() {},
  sharesIo: true,
  // Browsers have none, but the edge runtime of Next.js has it as a global.
  asyncStorage: () => (globalThis as { AsyncLocalStorage?: AsyncStorageClass }).AsyncLocalStorage,
  fetch: (url, init) => fetch(url, init),
  openSocket: openWithPass,
  env: processEnv,
};
