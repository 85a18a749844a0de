/** The routes that touch more than one key. */

import { BackendClient } from '../../leasing/backend-client.ts';
import type { Clock } from '../../leasing/clock.ts';
import { withPrefix } from '../../leasing/prefix.ts';
import type { Runtime } from '../../leasing/runtime.ts';
import { acquireInOrder } from '../../leasing/several/acquire-in-order.ts';
import { MAX_GATES } from '../../leasing/several/gates.ts';
import { GrantSet } from '../../leasing/several/grant-set.ts';
import type { KeyShare } from '../../protocol/key-list.ts';
import { DEFAULT_TTL_MS, DEFAULT_WAIT_MS } from '../../protocol/limits.ts';
import type { RenewRequest } from '../../protocol/messages.ts';
import {
  type Failure,
  type Held,
  isFailure,
  type Reply,
  type Terms,
  withKey,
} from '../../protocol/messages.ts';
import { quote } from '../../protocol/text.ts';
import type { KeyGateway } from '../key/key-gateway.ts';

export interface HeldAll {
  status: Held['status'];
  leases: { key: string; id: string; fence: number }[];
  ttlMs: number;
  validForMs: number;
}

export async function acquireAll(
  stubs: KeyGateway,
  keys: KeyShare[],
  { waitMs = DEFAULT_WAIT_MS, ...terms }: Terms & { waitMs?: number },
  signal: AbortSignal,
  runtime: Runtime,
): Promise<HeldAll> {
  const receivedAtMs = runtime.clock.nowMs();
  const remote = { name: 'The key', timeoutMs: 2000, maxUnanswered: () => keys.length + MAX_GATES };
  const locker = withPrefix(
    new BackendClient({ scope: 'global', connector: stubs.asConnector(), remote }, runtime),
  );
  const requests = keys.map(
    ({ key, ...share }) => ({ key, mode: 'me', terms: { ...terms, ...share } }) as const,
  );
  const acquiring = acquireInOrder(locker, requests, { deadlineMs: receivedAtMs + waitMs, signal }, runtime);
  // If the caller hangs up, the keys taken so far must still be given back.
  runtime.keepAlive(acquiring);

  const all = new GrantSet(await acquiring);
  const { ttlMs = DEFAULT_TTL_MS } = terms;
  const validForMs = Math.max(0, Math.min(ttlMs, Math.floor(all.validUntilMs - receivedAtMs)));
  const leases = all.detach().map(({ key, id, fence }) => ({ key, id, fence }));
  return { status: 'locked', leases, ttlMs, validForMs };
}

const LATE: Failure = {
  status: 'unavailable',
  message: 'The key did not answer within waitMs. Send it again.',
};

/** Renews every lease, and answers for each. One key that is slow does not hold the others up past `waitMs`. */
export async function renewEach(
  stubs: KeyGateway,
  renewals: { key: string; request: RenewRequest }[],
  waitMs: number,
  clock: Clock,
): Promise<{ status: 'ok'; results: object[] }> {
  let cancel = () => {};
  const late = new Promise<Reply>((resolve) => {
    cancel = clock.after(waitMs, () => resolve(LATE));
  });
  const results = await Promise.all(
    renewals.map(async ({ key, request }) =>
      withKey(await Promise.race([stubs.call(key, request), late]), key),
    ),
  );
  cancel();
  return { status: 'ok', results };
}

/** One reply for a `renew` or `release` of several leases: the first failure, with its key, or the sum. */
export function joinReplies(keys: string[], replies: Reply[]): HeldAll | Reply {
  // A lost lease is the news that the caller must not miss.
  const failure = replies.find((reply) => reply.status === 'not_held') ?? replies.find(isFailure);
  if (failure) {
    const key = keys[replies.indexOf(failure)] as string;
    return { ...(failure as Failure), message: `${quote(key)}: ${(failure as Failure).message}` };
  }
  if (replies[0]?.status === 'released') return { status: 'released' };
  const held = replies as Held[];
  return {
    status: 'renewed',
    leases: held.map(({ id, fence }, index) => ({ key: keys[index] as string, id, fence })),
    ttlMs: Math.min(...held.map((each) => each.ttlMs)),
    validForMs: Math.min(...held.map((each) => each.validForMs)),
  };
}
