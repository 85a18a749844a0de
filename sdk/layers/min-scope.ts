import { checkScope, type Locker, layer } from '../../src/leasing/locker.ts';

/**
 * Turns back a call that asks for a wider scope than the backend has. Terms that the backend could never serve are
 * refused first, so that neither this nor an outage sends them on to the fallback.
 */
export function withMinScope(inner: Locker): Locker {
  return layer(inner, {
    acquire(request, wait) {
      try {
        inner.checkTerms?.(request);
        return inner.acquire(checkScope(inner, request), wait);
      } catch (error) {
        return Promise.reject(error);
      }
    },
  });
}
