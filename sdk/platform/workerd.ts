import { env, waitUntil } from 'cloudflare:workers';
import { systemClock } from '../../src/leasing/clock.ts';
import { systemRandomBytes } from '../../src/leasing/runtime.ts';
import { USER_AGENT } from '../../src/protocol/version.ts';
import type { AsyncStorageClass, Platform } from './platform.ts';
import { processEnv } from './process-env.ts';

interface NodeGlobals {
  process?: { getBuiltinModule?(name: string): { AsyncLocalStorage: AsyncStorageClass } | undefined };
}

export const platform: Platform = {
  clock: systemClock,
  randomBytes: systemRandomBytes,
  keepAlive(work) {
    return waitUntil(work.catch(() => {}));
  },
  sharesIo: false,
  // An import would keep a Worker without Node compatibility from loading.
  asyncStorage() {
    return (globalThis as NodeGlobals).process?.getBuiltinModule?.('async_hooks')?.AsyncLocalStorage;
  },
  fetch(url, init) {
    return fetch(url, init);
  },
  // Under a compatibility date before 2024-11-11, `fetch` throws if it is passed the option.
  omitsCacheOption() {
    return !('cache' in Request.prototype);
  },
  userAgent: USER_AGENT,

  env(name) {
    const value = (env as Record<string, unknown>)[name];
    return typeof value === 'string' ? value : processEnv(name);
  },
};
