/** The three ways to get a lease for a request. None of them lets it pass an earlier request that it would exclude. */
import { FINAL_REPLY_MS } from '../../../src/leasing/runtime.ts';
import type { Locks } from '../../client/locks.ts';
import { acquireForWork, tryAcquireForWork, type WorkLease } from '../../client/work-lease.ts';
import { notSupported, type Request } from './api.ts';
import {
  ASSUME_QUEUED_MS,
  areCompatible,
  comes,
  type QueuePlace,
  type RequestQueue,
} from './request-queue.ts';

interface RequestContext {
  locks: Locks;
  key: string;
  request: Request;
  place: QueuePlace;
  queue: RequestQueue;
}

/**
 * A lease can come out of turn, as when waiters reconnect in another order. Readers are admitted together, so a
 * reader first allows the earlier readers' replies a moment to arrive.
 */
async function isInTurn({ mode }: Request, place: QueuePlace): Promise<boolean> {
  return place.isAtFront() || (mode === 'shared' && comes(place.atFront, FINAL_REPLY_MS));
}

export async function acquireInTurn({ locks, key, request, place }: RequestContext): Promise<WorkLease> {
  const { mode, signal } = request;
  const options = { shared: mode === 'shared', waitMs: Infinity, signal, onQueued: place.queued };
  await comes(place.mayAsk, Infinity, signal);
  const lease = await acquireForWork(locks, key, options);
  if (await isInTurn(request, place)) return lease;
  await lease.release();
  await comes(place.atFront, Infinity, signal);
  return acquireForWork(locks, key, options);
}

/** Returns `null` only if the backend found the key busy, or if an earlier request that excludes this one waits. */
export async function acquireIfAvailable({
  locks,
  key,
  request,
  place,
}: RequestContext): Promise<WorkLease | null> {
  // An earlier try always ends by itself. If this one overtook it, each could make the other give up on a free key.
  const earlierTry = [...place.ahead()].findLast(([earlier]) => earlier.ifAvailable);
  await Promise.all([comes(place.mayAsk, ASSUME_QUEUED_MS), earlierTry?.[1].left]);
  const lease = await tryAcquireForWork(locks, key, request.mode === 'shared');
  if (!lease || (await isInTurn(request, place))) return lease;
  if ([...place.ahead()].every(([earlier]) => areCompatible(earlier, request))) return lease;
  await lease.release();
  return null;
}

export async function acquireByForce({ locks, key, place, queue }: RequestContext): Promise<WorkLease> {
  await comes(place.mayAsk, ASSUME_QUEUED_MS);
  if (!place.isAtFront() || (await locks.inspect(key)).waiting > 0) {
    throw notSupported('steal cannot go ahead of the requests that are waiting for this lock.');
  }
  await locks.forceRelease(key);
  // A holder that is on no socket would not hear of it until its next renewal.
  for (const takeAway of queue.held.values()) takeAway();
  return acquireForWork(locks, key, { waitMs: Infinity, onQueued: place.queued });
}
