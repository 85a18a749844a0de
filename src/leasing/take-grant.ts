/** The steps from a request for a key to a grant, or to the certainty that nothing is held. */
import { LockError } from '../protocol/lock-error.ts';
import { type Held, isHeld, type Terms, WAIT_OPS, type WaitRequest } from '../protocol/messages.ts';
import type { Acquisition, AcquisitionOwner } from './acquisition.ts';
import { AttemptGrant } from './attempt-grant.ts';
import { isUnreachable } from './connector.ts';
import type { BackendContext } from './context.ts';
import { errorOf } from './errors.ts';
import type { Done, Grant, LockRequest, Ticket, WaitOptions } from './locker.ts';
import { RenewingGrant } from './renewing-grant.ts';
import { newId, waitBriefly } from './runtime.ts';
import { spendOf } from './spend.ts';
import { MAX_EXPIRED_GRANTS, validUntil } from './validity.ts';

/** A grant that ran out on its way here is asked for again. Even a call that cannot wait gets this many tries. */
const MIN_TRIES = 3;

/** What differs for a lease that the client means to keep. */
export interface GrantKind {
  keepMs?: number;
  make(context: BackendContext, terms: Terms, held: Held): RenewingGrant;
}

const PLAIN: GrantKind = {
  make: (context, terms, held) => new (held.attempt ? AttemptGrant : RenewingGrant)(context, terms, held),
};

/** Returns the message that asks a key for this. */
export function messageFor({ mode, terms, fields }: LockRequest, id: string, keepMs?: number): WaitRequest {
  return { ...terms, ...fields, op: WAIT_OPS[mode], id, keepMs } as WaitRequest;
}

export async function takeGrant(
  keyClient: AcquisitionOwner,
  request: LockRequest,
  wait: WaitOptions,
  kind = PLAIN,
): Promise<Grant | Done> {
  const { terms, autoRenew } = request;
  const { context } = keyClient;
  const { runtime } = context;
  const leftMs = (sentAtMs: number, held: Held) => validUntil(sentAtMs, held) - runtime.clock.nowMs();

  for (let tries = 1; ; tries++) {
    wait.signal?.throwIfAborted();
    const acquisition = keyClient.open(newId(runtime), terms);
    const { id } = acquisition;
    const message = messageFor(request, id, kind.keepMs);
    let { reply, sentAtMs, inDoubt } = await acquisition.send(message, { wait }).answer;

    // Validity counts from when the request was sent, so a long wait uses it up, and a renewal must restore it. That holds
    // up the whole queue for a round trip. A database's link can spare it, if it knows a later time that came before the
    // grant. But a lease with a grace can end long before its TTL, and then the renewal is what finds out.
    if (autoRenew && !acquisition.hasGrace) sentAtMs = Math.max(sentAtMs, acquisition.grantedAfterMs);
    if (isHeld(reply) && leftMs(sentAtMs, reply) < reply.ttlMs / 2 && !wait.signal?.aborted) {
      ({ reply, sentAtMs } = await acquisition.send({ op: 'renew', id }, { wait }).answer);
      inDoubt = true;
    }
    if (isHeld(reply) && leftMs(sentAtMs, reply) > 0 && !acquisition.loss && !wait.signal?.aborted)
      return kind.make(context, terms, reply).attach(acquisition).start(reply, sentAtMs);
    if (reply.status === 'spent' && !wait.signal?.aborted) {
      acquisition.close(true);
      return spendOf(keyClient, reply);
    }

    // Whatever the key may have given is handed back. The caller waits for that, unless the backend is unreachable.
    const mayHaveTaken = inDoubt || isHeld(reply) || reply.status === 'spent';
    if (!mayHaveTaken) acquisition.close(true);
    else if (isUnreachable(reply) && !wait.signal?.aborted) void cancel(acquisition);
    else await waitBriefly(runtime, cancel(acquisition));

    wait.signal?.throwIfAborted();
    if (reply.status === 'done') return { done: true, value: reply.value, omitted: reply.omitted };
    if (!isHeld(reply) && reply.status !== 'not_held') throw errorOf(reply);
    if (tries >= (runtime.clock.nowMs() >= wait.deadlineMs ? MIN_TRIES : MAX_EXPIRED_GRANTS))
      throw new LockError(
        'queue_full',
        'Each grant ran out before it arrived. Raise ttlMs above the round trip.',
      );
    wait.onWaiting?.(true);
  }
}

export async function resumeGrant(
  keyClient: AcquisitionOwner,
  ticket: Ticket,
  wait: WaitOptions,
): Promise<Grant> {
  const { id, fence, terms } = ticket;
  const acquisition = keyClient.open(id, terms);
  const { reply, sentAtMs } = await acquisition.send({ op: 'renew', id }, { wait }).answer;
  if (isHeld(reply) && reply.fence === fence)
    return PLAIN.make(keyClient.context, terms, reply).attach(acquisition).start(reply, sentAtMs);
  acquisition.close(reply.status === 'not_held');
  wait.signal?.throwIfAborted();
  throw isHeld(reply) ? new LockError('lease_lost', 'The lease ended. Acquire again.') : errorOf(reply);
}

/** Ends an acquisition that nobody will use, whether it waits, was granted this instant, or is still on its way. */
function cancel(acquisition: Acquisition): Promise<void> {
  const { answer } = acquisition.send({ op: 'release', id: acquisition.id, unused: true }, { patienceMs: 0 });
  const cancelling = answer.then(({ reply }) => acquisition.close(!isUnreachable(reply)));
  acquisition.context.finishFirst(cancelling);
  return cancelling;
}
