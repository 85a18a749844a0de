/** The three ways to get a lease for a request. None of them lets it pass an earlier request in its line. */
import { FINAL_REPLY_MS, onAbort, systemClock } from '../../src/leasing/runtime.ts';
import type { Lease } from '../client/lease.ts';
import type { Locks } from '../client/locks.ts';
import { notSupported, type Request } from './api.ts';
import type { Line, Place } from './line.ts';

/**
 * Over plain HTTP and in an outage, a request never hears that it is queued. A later request that must not wait
 * assumes so after this long.
 */
const ASSUME_QUEUED_MS = 2000;

/** Returns whether `event` came within `ms`. It rejects if the signal aborts first. */
function comes(event: Promise<void>, ms: number, signal?: AbortSignal): Promise<boolean> {
  return new Promise((resolve, reject) => {
    const cancel = systemClock.after(ms, () => resolve(false));
    const unlisten = onAbort(signal, reject);
    void event.then(() => {
      cancel();
      unlisten();
      resolve(true);
    });
  });
}

/**
 * Gives back a lease that came out of turn, as one can when waiters reconnect in another order. Readers are
 * admitted together, so a reader first allows the earlier readers' replies a moment to arrive.
 */
async function keepIfInTurn(lease: Lease | null, { mode }: Request, place: Place): Promise<Lease | null> {
  if (!lease || place.isAtFront()) return lease;
  if (mode === 'shared' && (await comes(place.atFront, FINAL_REPLY_MS))) return lease;
  await lease.release();
  return null;
}

export async function takeInTurn(locks: Locks, request: Request, place: Place): Promise<Lease> {
  const { name, mode, signal } = request;
  const options = { shared: mode === 'shared', waitMs: Infinity, signal, onQueued: place.queued };
  await comes(place.mayAsk, Infinity, signal);
  const lease = await keepIfInTurn(await locks.acquire(name, options), request, place);
  if (lease) return lease;
  await comes(place.atFront, Infinity, signal);
  return locks.acquire(name, options);
}

export async function takeIfAvailable(locks: Locks, request: Request, place: Place): Promise<Lease | null> {
  if (!(await comes(place.mayAsk, ASSUME_QUEUED_MS))) return null;
  const lease = await locks.tryAcquire(request.name, { shared: request.mode === 'shared' });
  return keepIfInTurn(lease, request, place);
}

export async function takeByForce(locks: Locks, request: Request, place: Place, line: Line): Promise<Lease> {
  await comes(place.mayAsk, ASSUME_QUEUED_MS);
  if (!place.isAtFront() || (await locks.inspect(request.name)).waiting > 0) {
    throw notSupported('steal cannot go ahead of the requests that are waiting for this lock.');
  }
  await locks.forceRelease(request.name);
  // A holder that is on no socket would not hear of it until its next renewal.
  for (const takeAway of line.held.values()) takeAway();
  return locks.acquire(request.name, { waitMs: Infinity, onQueued: place.queued });
}
