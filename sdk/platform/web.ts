import { systemClock } from '../../src/leasing/clock.ts';
import { systemRandomBytes } from '../../src/leasing/runtime.ts';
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
  // A browser never caches a POST, and with the option Chromium repeats the CORS preflight for each one.
  omitsCacheOption: ({ method }) => method === 'POST' && 'isSecureContext' in globalThis,
  openSocket: openWithPass,
  env: processEnv,
};
