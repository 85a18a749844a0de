import { newId } from '../../src/leasing/runtime.ts';
import type { Fetch, Platform } from './platform.ts';

/** Keeps every request out of every cache. A cached renewal would vouch for a lease that has ended. */
export function uncached(fetch: Fetch, platform: Pick<Platform, 'randomBytes' | 'omitsCacheOption'>): Fetch {
  return (url, init) => {
    const noStore = { ...init, cache: 'no-store' } as RequestInit;
    // Next.js overrides `no-store` in a route that sets `fetchCache = 'force-cache'`. A fragment is part of its
    // cache key, and is never sent.
    if ('__nextPatched' in (globalThis.fetch ?? {})) return fetch(`${url}#${newId(platform)}`, noStore);
    return fetch(url, platform.omitsCacheOption?.(init) ? init : noStore);
  };
}
