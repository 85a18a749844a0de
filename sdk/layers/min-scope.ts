import { covers, type Locker, layer } from '../../src/leasing/locker.ts';
import { LockError } from '../../src/protocol/lock-error.ts';

/** Makes a backend look unreachable to a call that asks for a wider scope than it has. */
export function withMinScope(inner: Locker): Locker {
  return layer(inner, {
    acquire(request, wait) {
      if (covers(inner.scope, request.minScope)) return inner.acquire(request, wait);
      return Promise.reject(
        new LockError('unavailable', `The backend's scope is narrower than minScope "${request.minScope}".`),
      );
    },
  });
}
