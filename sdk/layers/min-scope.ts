import { covers, type Locker, layer } from '../../src/leasing/locker.ts';
import { LockError } from '../../src/protocol/lock-error.ts';

/**
 * Makes a backend look unreachable to a call that asks for a wider scope than it has. Terms that the backend could
 * never serve are refused first, so that neither this nor an outage sends them on to the fallback.
 */
export function withMinScope(inner: Locker): Locker {
  return layer(inner, {
    async acquire(request, wait) {
      inner.checkTerms?.(request.terms);
      if (covers(inner.scope, request.minScope)) return await inner.acquire(request, wait);
      throw new LockError(
        'unavailable',
        `The backend's scope is narrower than minScope "${request.minScope}".`,
      );
    },
  });
}
