/**
 * A gate is a key of its own, beside a scarce key and with the same limit. Callers of several keys queue there, so
 * that only a few of them at a time can hold a wider semaphore while they wait. No guarantee rests on it.
 */
import { hasCode, LockError } from '../../protocol/lock-error.ts';
import { compareBytes, quote } from '../../protocol/text.ts';
import { type Grant, grantOf, type Locker, type LockRequest, type WaitOptions } from '../locker.ts';

/** Enough for three levels of limits. The router could not renew more within a Worker's subrequests. */
export const MAX_GATES = 2;

export function isGate(key = ''): boolean {
  return /#turn:\d+$/.test(key);
}

/** How scarce a key is, by the call's own terms. An operator's cap does not change it. */
function placesOf({ terms: { limit = 1, weight = 1 } }: LockRequest): number {
  return Math.floor(limit / weight);
}

function gateOf({ key, terms: { limit = 1 } }: LockRequest): string {
  return `${key}#turn:${limit}`;
}

/**
 * Returns the requests that need a gate, which is none unless a wider semaphore comes before a scarcer key. The
 * order depends only on the gates' names, so it is the same for every caller.
 */
export function needingGates(requests: LockRequest[]): LockRequest[] {
  const limited = requests.filter(({ terms }) => !terms.shared);
  const places = limited.map(placesOf);
  if (places.every((count, at) => count >= (places[at - 1] ?? 0))) return [];
  return limited
    .filter((request) => placesOf(request) < Math.max(...places))
    .sort((a, b) => placesOf(a) - placesOf(b))
    .slice(0, MAX_GATES)
    .sort((a, b) => (a.terms.limit ?? 1) - (b.terms.limit ?? 1) || compareBytes(a.key, b.key));
}

/**
 * Waits at the request's gate. If the gate cannot be had, as when its name is too long or the time is up, this returns
 * nothing, and the key itself gives the answer. Only a full queue is final.
 */
export async function enterGate(
  locker: Locker,
  request: LockRequest,
  wait: WaitOptions,
): Promise<Grant | undefined> {
  const key = gateOf(request);
  const { ttlMs: _, minHoldMs: __, ...terms } = request.terms;
  // Those who hold the gate are waiting too.
  terms.maxQueue &&= Math.max(0, terms.maxQueue - placesOf(request));
  try {
    return grantOf(await locker.acquire({ key, mode: 'me', terms }, { ...wait, outlastOutage: false }));
  } catch (error) {
    if (wait.signal?.aborted || !hasCode(error, 'queue_full')) return undefined;
    throw new LockError(error.code, error.message.split(quote(key)).join(quote(request.key)));
  }
}
