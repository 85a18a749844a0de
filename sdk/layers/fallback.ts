import { covers, isDone, isOutage, type Locker, layer } from '../../src/leasing/locker.ts';
import type { Runtime } from '../../src/leasing/runtime.ts';
import { SubstituteGrant } from '../../src/leasing/several/grant-set.ts';
import type { Emit } from './events.ts';
import { withSecondLock } from './second-lock.ts';

/** Takes the lock on the fallback when the backend cannot be reached. An answer, such as `timeout`, is final. */
export function withFallback(
  backend: Locker,
  fallback: Locker | undefined,
  runtime: Runtime,
  emit: Emit,
): Locker {
  if (!fallback) return backend;
  const both = withSecondLock(backend, fallback, runtime);
  return layer(both, {
    get scope() {
      return covers(backend.scope, fallback.scope) ? backend.scope : fallback.scope;
    },

    async acquire(request, wait) {
      // The fallback knows nothing of the backend's successes, so it could run the work again.
      if (request.mode === 'once') return backend.acquire(request, wait);
      fallback.checkTerms?.(request);
      try {
        return await both.acquire(request, wait);
      } catch (error) {
        if (!isOutage(error, wait) || !covers(fallback.scope, request.minScope)) throw error;
        emit({ type: 'fallback', key: request.key, error });
      }
      const outcome = await fallback.acquire(request, wait);
      return isDone(outcome) ? outcome : new SubstituteGrant(outcome);
    },
  });
}
