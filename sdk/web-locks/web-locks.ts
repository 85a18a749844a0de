import { platform } from '#platform';
import { newId, onAbort } from '../../src/leasing/runtime.ts';
import { hasCode, messageOf } from '../../src/protocol/lock-error.ts';
import { locksField } from '../../src/protocol/locks-field.ts';
import { parse } from '../../src/protocol/schema.ts';
import type { Lease } from '../client/lease.ts';
import type { Locks } from '../client/locks.ts';
import { notSupported, type Request, readRequest, type WebLockManager } from './api.ts';
import { Line } from './line.ts';
import { takeByForce, takeIfAvailable, takeInTurn } from './take.ts';

/** Returns a `LockManager`, like `navigator.locks`, whose names are keys of `locks`. */
export function webLocks(locks: Locks): WebLockManager {
  parse(locksField, locks, 'locks');
  const lines = new Map<string, Line>();
  // It is drawn on first use, because a Worker may draw nothing at module scope.
  let clientId = '';

  return {
    async request(...args: unknown[]) {
      const request = readRequest(args);
      const line = lines.get(request.name) ?? new Line();
      // A Worker's requests cannot wait for each other.
      if (platform.sharesIo) lines.set(request.name, line);
      try {
        return await serve(locks, request, line);
      } finally {
        void line.whenIdle(() => lines.get(request.name) === line && lines.delete(request.name));
      }
    },

    async query() {
      if (!platform.sharesIo)
        throw notSupported('In a Worker, query() has no list. Use locks.inspect(name).');
      clientId ||= newId(platform);
      const describe = ({ name, mode }: Request) => ({ name, mode, clientId });
      const all = [...lines.values()];
      return {
        held: all.flatMap(({ held }) => [...held.keys()].map(describe)),
        pending: all.flatMap(({ pending }) => [...pending].map(describe)),
      };
    },
  };
}

async function serve(locks: Locks, request: Request, line: Line): Promise<unknown> {
  const { signal, steal, ifAvailable, callback } = request;
  const place = line.join(request);
  const take = steal ? takeByForce : ifAvailable ? takeIfAvailable : takeInTurn;
  const taking = take(locks, request, place, line);
  const unlisten = onAbort(signal, () => {
    place.leave();
    line.waitFor(taking.then((lease) => lease?.release()));
  });

  let lease: Lease | null;
  try {
    lease = await taking;
    signal?.throwIfAborted();
  } catch (error) {
    // The standard allows any string as a name, and a key has limits.
    throw hasCode(error, 'invalid') && !signal?.aborted ? notSupported(error.message) : error;
  } finally {
    unlisten();
    place.leave();
  }
  // Nothing is awaited between leaving and the callback, so the next request's callback cannot come first.
  return lease ? hold(lease, request, line) : callback(null);
}

/** Settles as the callback does, after the release. A loss rejects it at once, and the callback runs on. */
function hold(lease: Lease, request: Request, line: Line): Promise<unknown> {
  const { name, mode, callback } = request;
  const lost = new AbortController();
  function takeAway(cause?: unknown): void {
    line.held.delete(request);
    lost.abort(new DOMException(cause ? messageOf(cause) : 'The lock was stolen.', 'AbortError'));
  }

  async function run(): Promise<unknown> {
    try {
      return await callback({ name, mode, fence: lease.fence, signal: lost.signal });
    } finally {
      line.held.delete(request);
      const released = lease.release();
      line.waitFor(released);
      if (!(await released)) takeAway('The lease had ended before its release.');
    }
  }

  return new Promise((resolve, reject) => {
    line.held.set(request, takeAway);
    onAbort(lost.signal, reject);
    onAbort(lease.signal, takeAway);
    const running = run();
    platform.keepAlive(running);
    running.then(resolve, reject);
  });
}
