import { env, waitUntil } from 'cloudflare:workers';
import { systemClock, systemRandomBytes } from '../../src/leasing/runtime.ts';
import { USER_AGENT } from '../../src/protocol/version.ts';
import type { Platform } from './platform.ts';

export const platform: Platform = {
  clock: systemClock,
  randomBytes: systemRandomBytes,
  keepAlive: (work) => waitUntil(work.catch(() => {})),
  sharesIo: false,
  fetch: (url, init) => fetch(url, init),
  userAgent: USER_AGENT,

  env(name) {
    const value = (env as Record<string, unknown>)[name];
    return typeof value === 'string' ? value : undefined;
  },
};
