import { sleep } from '../../src/leasing/clock.ts';
import {
  covers,
  type Done,
  type Grant,
  isOutage,
  type Locker,
  type LockRequest,
  layer,
  type WaitOptions,
} from '../../src/leasing/locker.ts';
import { backOffMs, type Runtime } from '../../src/leasing/runtime.ts';
import { Abort } from '../../src/leasing/signal.ts';
import { DEFAULT_TTL_MS } from '../../src/protocol/limits.ts';
import type { Terms } from '../../src/protocol/messages.ts';
import type { Emit } from './events.ts';

/** Decides a call that no backend could serve: it gets a lease that excludes nobody, waits for the outage to end, or fails. */
export function withFailsafe(inner: Locker, runtime: Runtime, emit: Emit): Locker {
  async function decide(error: unknown, request: LockRequest, wait: WaitOptions): Promise<Grant | Done> {
    const { key, terms, minScope, failsafe } = request;
    for (let tries = 0; isOutage(error, wait); tries++) {
      if (tries === 0) emit({ type: 'failsafe', key, error });
      if (failsafe === 'grant' && covers('none', minScope)) return emptyGrant(terms);
      if (!wait.outlastOutage || !covers(inner.scope, minScope)) {
        // A caller that retries at once must not starve the timers that would end the outage.
        await sleep(runtime.clock, 0, wait.signal);
        break;
      }
      wait.onWaiting?.(true);
      await sleep(runtime.clock, backOffMs(runtime, tries, 100, 1000), wait.signal);
      try {
        return await inner.acquire(request, wait);
      } catch (next) {
        error = next;
      }
    }
    throw error;
  }

  return layer(inner, {
    acquire: (request, wait) => inner.acquire(request, wait).catch((error) => decide(error, request, wait)),
  });
}

function emptyGrant({ ttlMs = DEFAULT_TTL_MS }: Terms): Grant {
  return {
    scope: 'none',
    fence: null,
    ttlMs,
    validUntilMs: Infinity,
    partlyHeldUntilMs: Infinity,
    isAged: false,
    lost: new Abort(),
    async renew() {},
    stopRenewing() {},
    async release() {
      return true;
    },
    detach() {
      return [];
    },
  };
}
