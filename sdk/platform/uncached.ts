import { newId } from '../../src/leasing/runtime.ts';
import type { Fetch, Platform } from './platform.ts';

/** Keeps every request out of every cache. A cached renewal would vouch for a lease that has ended. */
export function uncached(fetch: Fetch, platform: Platform): Fetch {
  if (platform.refusesCacheOption) return fetch;
  return (url, init) => {
    // Next.js overrides `no-store` in a route that sets `fetchCache = 'force-cache'`. A fragment is part of its
    // cache key, and is never sent.
    const fragment = '__nextPatched' in (globalThis.fetch ?? {}) ? `#${newId(platform)}` : '';
    return fetch(url + fragment, { ...init, cache: 'no-store' } as RequestInit);
  };
}
