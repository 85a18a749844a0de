import { platform } from '#platform';
import { newId } from '../../../src/leasing/runtime.ts';
import { onAbort } from '../../../src/leasing/signal.ts';
import { hasCode, messageOf } from '../../../src/protocol/lock-error.ts';
import { locksField } from '../../../src/protocol/locks-field.ts';
import { parse } from '../../../src/protocol/schema.ts';
import type { Hooks } from '../../client/client.ts';
import type { Locks } from '../../client/locks.ts';
import type { WorkLease } from '../../client/work-lease.ts';
import { acquireByForce, acquireIfAvailable, acquireInTurn } from './acquire.ts';
import { notSupported, type Request, readRequest, type WebLockManager } from './api.ts';
import { keyFor } from './key.ts';
import { RequestQueue } from './request-queue.ts';

/** Returns a `LockManager`, like `navigator.locks`, whose names are keys of `locks`. */
export function webLocks(locks: Locks): WebLockManager {
  parse(locksField, locks, 'locks');
  const queues = new Map<string, RequestQueue>();
  // It is drawn on first use, because a Worker may draw nothing at module scope.
  let clientId = '';

  return {
    async request(...args: unknown[]) {
      const request = readRequest(args);
      const queue = queues.get(request.name) ?? new RequestQueue();
      // A Worker's requests cannot wait for each other.
      if (platform.sharesIo) queues.set(request.name, queue);
      try {
        return await serve(locks, request, queue);
      } finally {
        void queue.whenIdle(() => queues.get(request.name) === queue && queues.delete(request.name));
      }
    },

    async query() {
      if (!platform.sharesIo)
        throw notSupported('In a Worker, query() has no list. Use locks.inspect(name).');
      clientId ||= newId(platform);
      const describe = ({ name, mode }: Request) => ({ name, mode, clientId });
      const all = await Promise.all([...queues.values()].map((queue) => queue.snapshot()));
      return {
        held: all.flatMap(({ held }) => held.map(describe)),
        pending: all.flatMap(({ pending }) => pending.map(describe)),
      };
    },
  };
}

async function serve(locks: Locks, request: Request, queue: RequestQueue): Promise<unknown> {
  const { signal, steal, ifAvailable, callback } = request;
  const place = queue.join(request);
  const acquire = steal ? acquireByForce : ifAvailable ? acquireIfAvailable : acquireInTurn;
  const prefix = (locks as Locks & Hooks)['~prefix'];
  const acquiring = keyFor(request.name, prefix).then((key) =>
    acquire({ locks, key, request, place, queue }),
  );
  const unlisten = onAbort(signal, () => {
    place.leave('dropped');
    queue.waitFor(acquiring.then((lease) => lease?.release()));
  });

  let lease: WorkLease | null = null;
  try {
    lease = await acquiring;
    signal?.throwIfAborted();
  } catch (error) {
    // The backend cannot serve such a request, as a quorum cannot serve a shared one.
    throw hasCode(error, 'invalid') && !signal?.aborted ? notSupported(error.message) : error;
  } finally {
    unlisten();
    place.leave(lease ? 'granted' : 'dropped');
  }
  // Nothing is awaited between leaving and the callback, so the next request's callback cannot come first.
  return lease ? hold(lease, request, queue) : callback(null);
}

/**
 * Settles as the callback does, after the release. A loss or a close rejects it at once, and the callback runs on. A
 * client that closes holds the lock until the callback ends, unless it has been taken by force.
 */
function hold(lease: WorkLease, request: Request, queue: RequestQueue): Promise<unknown> {
  const { name, mode, callback } = request;
  const stop = new AbortController();

  return new Promise((resolve, reject) => {
    function interrupt(cause: unknown): void {
      stop.abort(abortError(cause));
      reject(stop.signal.reason);
    }

    function takeAway(loss?: unknown): void {
      queue.held.delete(request);
      interrupt(loss ?? 'The lock was stolen.');
      // A lock is stolen because its callback is stuck, so a closing client must not wait for that.
      if (!loss || (loss as Error).cause === 'forced') void lease.release();
    }

    async function run(): Promise<unknown> {
      try {
        return await callback({ name, mode, fence: lease.fence, signal: stop.signal });
      } finally {
        queue.held.delete(request);
        const released = lease.release();
        queue.waitFor(released);
        if (!(await released)) takeAway('The lease had ended before its release.');
      }
    }

    queue.held.set(request, takeAway);
    onAbort(lease.signal, (why) => {
      if (!hasCode(why, 'closed')) return takeAway(why);
      interrupt(why);
      onAbort(lease.lost, takeAway);
    });
    run().then(resolve, reject);
  });
}

function abortError(cause: unknown): DOMException {
  return new DOMException(messageOf(cause), 'AbortError');
}
