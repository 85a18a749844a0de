/** The wording of each way that a key says no. */

import type { Failure } from '../protocol/messages.ts';
import { duration, quote } from '../protocol/text.ts';
import type { EndReason } from './ended-ids.ts';
import { type Claim, isRateClaim, type KeyState } from './key-state.ts';
import { retryAfterMs } from './throttle.ts';

function crowd({ holders, waiting }: KeyState): string {
  const [first] = holders.values();
  const others = holders.size > 1 ? ` and ${holders.size - 1} more` : '';
  const held = first?.owner ? `held by ${quote(first.owner)}${others}` : `${holders.size} holding`;
  return `${held}, ${waiting} waiting`;
}

function capNote({ records }: KeyState, has: 'has' | 'had' = 'has'): string | undefined {
  if (!records?.cap) return undefined;
  const { limit, reason } = records.cap;
  return `An operator ${has} ${limit === 0 ? 'paused it' : `capped it at ${limit}`}${reason ? `: ${quote(reason)}` : ''}.`;
}

/** For a client that waits on and then ends the wait itself, and so never hears the key's last word. */
export function noteOfCap(state: KeyState): { note: string } | undefined {
  const note = capNote(state, 'had');
  return note ? { note } : undefined;
}

export function timedOut(state: KeyState, claim: Claim, nowMs: number, waitedMs = 0): Failure {
  const what = waitedMs > 0 ? `Timed out after ${duration(waitedMs)}` : 'The key is busy';
  if (!isRateClaim(claim)) {
    const advice = capNote(state) ?? 'Raise waitMs or shorten the work.';
    return { status: 'timeout', message: `${what} (${crowd(state)}). ${advice}`, ...noteOfCap(state) };
  }
  const afterMs = retryAfterMs(state, claim, nowMs);
  const advice = capNote(state) ?? `Try again in ${duration(afterMs)}, or raise waitMs.`;
  const rate = `${claim.limit} per ${duration(claim.perMs)}, ${state.rateQueue.size} waiting`;
  return {
    status: 'timeout',
    message: `${what} (${rate}). ${advice}`,
    retryAfterMs: afterMs,
    ...noteOfCap(state),
  };
}

export function mismatch(hasSucceeded: boolean): Failure {
  const state = hasSucceeded ? 'has succeeded' : 'is running';
  return {
    status: 'mismatch',
    message: `Work with another fingerprint ${state} under this key. Use a new key for other work.`,
  };
}

export function passedOver(): Failure {
  return {
    status: 'timeout',
    message: 'Passed over, because this socket had gone silent. Send "ping" every few seconds while waiting.',
  };
}

export function superseded(): Failure {
  return { status: 'timeout', message: 'A later request with this id took over the wait. Use its reply.' };
}

export function queueFull(state: KeyState, limit: string): Failure {
  return {
    status: 'queue_full',
    message: `The queue is full at ${limit} (${crowd(state)}). Try again later.`,
  };
}

export function notHeld(reason: EndReason | undefined): Failure {
  const cause = {
    expired: 'The lease ran out before it was renewed',
    forced: 'The lease was released by force',
    released: 'This id was released',
    unknown: 'No lease has this id: it ended, or was never granted',
  }[reason ?? 'unknown'];
  const failure: Failure = { status: 'not_held', message: `${cause}. Acquire again, with a new id.` };
  return reason === 'expired' || reason === 'forced' ? { ...failure, reason } : failure;
}

export function socketFull(max: number): Failure {
  return { status: 'invalid', message: `A socket carries ${max} waits or leases at a time. Open another.` };
}

export function otherMode(): Failure {
  return {
    status: 'invalid',
    message: 'id is already in use for another kind of request. Use a new id.',
  };
}
