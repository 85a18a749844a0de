import {
  type Done,
  type Grant,
  isDone,
  isOutage,
  type Locker,
  type LockRequest,
  type WaitOptions,
} from '../../src/leasing/locker.ts';
import type { Runtime } from '../../src/leasing/runtime.ts';
import { allOrNone, releaseUnused, renewAged } from '../../src/leasing/several/all-or-none.ts';
import { hasCode, LockError } from '../../src/protocol/lock-error.ts';
import type { Backend } from '../backends/backend.ts';
import {
  type AcquireFrom,
  defineGroup,
  type Group,
  joinQueues,
  type Member,
  type Members,
} from './members.ts';
import { QuorumGrant } from './quorum-grant.ts';

/**
 * How long a caller that has its majority waits for a further member. It is enough for a release that is on
 * its way there. It is not enough for a lease that the member still shows because it missed the release.
 */
const SPARE_MEMBER_MS = 500;

/** How long a caller that holds a minority first waits for the next member. It doubles each time that it yields. */
const YIELD_AFTER_MS = 1000;

/**
 * Takes every member that can be reached, one at a time. All clients use one order, so they cannot deadlock,
 * and they queue on the first member rather than race for a majority.
 *
 * A caller that gets the first member but not the next has met a holder that lacks the first, which was probably
 * down. The caller then lets go and starts again, so that the holder can regain that member.
 */
async function acquireMajority(
  members: Members,
  acquire: AcquireFrom,
  request: LockRequest,
  callWait: WaitOptions,
  runtime: Runtime,
): Promise<Grant | Done> {
  const { clock } = runtime;
  const { need } = members;
  // `maxQueue` applies only until one member has been held.
  const admitted = { ...request, terms: { ...request.terms, maxQueue: undefined } };
  for (let yields = 0; ; yields++) {
    const outcome = await allOrNone(callWait, runtime, async ({ held, add, wait }) => {
      const grants = new Map<Member, Grant>();
      const outages: LockError[] = [];
      for (const member of members.all) {
        const waitMs = held.length < need ? YIELD_AFTER_MS * 2 ** yields : SPARE_MEMBER_MS;
        const deadlineMs = Math.min(wait.deadlineMs, held.length === 0 ? Infinity : clock.nowMs() + waitMs);
        try {
          const taken = await acquire(member, held.length + yields === 0 ? request : admitted, {
            ...wait,
            deadlineMs,
          });
          if (isDone(taken)) return releaseUnused(held.splice(0), runtime).then(() => taken);
          add(taken);
          grants.set(member, taken);
        } catch (error) {
          if (isOutage(error, wait)) outages.push(error);
          else if (!hasCode(error, 'timeout', 'queue_full')) throw error;
          // With a majority, a busy member is passed over. Whoever has it cannot have a majority too.
          else if (held.length < need) {
            // A member that was too slow to answer in its time is treated like a busy one.
            const wasRefused = error.code === 'queue_full' && clock.nowMs() < deadlineMs;
            if (wasRefused || deadlineMs === wait.deadlineMs) throw error;
            return releaseUnused(held.splice(0), runtime);
          }
          if (members.all.length - outages.length < need) throw members.tooFew(outages);
        }
      }
      await renewAged(held, runtime);
      return grants;
    });
    if (outcome instanceof Map) return new QuorumGrant(members, outcome, admitted, runtime);
    if (outcome) return outcome;
  }
}

function noFence(): LockError {
  return new LockError(
    'invalid',
    'A quorum has no fences, so it can neither resume a lease nor force one by fence.',
  );
}

function quorumOf(members: Members, runtime: Runtime): Group {
  return {
    scope: members.scope,

    checkTerms({ mode, terms: { limit = 1 } }) {
      if (mode === 'once' || mode === 'rate') {
        const call = mode === 'once' ? 'once' : 'throttle';
        throw new LockError(
          'invalid',
          `A quorum cannot serve ${call}, whose record must be in one place. Use one backend.`,
        );
      }
      // With limit 2 on three members, three holders could each have a majority.
      if (limit > 1)
        throw new LockError('invalid', 'limit must be 1 on a quorum: majorities do not bound a semaphore.');
    },

    acquire: (request, wait) =>
      members.withSecondChance(wait, (acquire) => acquireMajority(members, acquire, request, wait, runtime)),

    resume: () => Promise.reject(noFence()),

    // Members are taken in order, so the holder of the last one is the caller that has come furthest.
    async inspect(key) {
      const reports = (await members.askEach((locker) => locker.inspect(key))).reverse();
      return {
        holders: reports.find((report) => report.holders.length > 0)?.holders ?? [],
        ...joinQueues(reports),
      };
    },

    // The holders are read first and forced by fence, since once one member is free the next caller starts taking the others.
    async forceRelease(key, fence, reason) {
      if (fence !== undefined) throw noFence();
      const seen = new Map<Locker, number[]>();
      await members.askEach(async (locker) => {
        const { holders } = await locker.inspect(key);
        seen.set(
          locker,
          holders.map((holder) => holder.fence),
        );
      });
      const counts = await members.askEach(async (locker) => {
        const freed = await Promise.all(
          (seen.get(locker) ?? []).map((each) => locker.forceRelease(key, each, reason)),
        );
        return freed.filter(Boolean).length;
      });
      return Math.max(...counts);
    },

    // Any two majorities share a member, so a pause on one majority stops every caller.
    async administer(key, request) {
      return Math.max(...(await members.askEach((locker) => locker.administer(key, request))));
    },

    probe: () => members.probe(),
    close: () => members.close(),
  };
}

/**
 * A lease needs a majority of these deployments, and is lost with it. It favours exclusion over availability.
 * It takes exclusive and shared locks only, and gives no fence.
 */
export function quorum(members: readonly Backend[]): Backend {
  return defineGroup(members, (size) => Math.floor(size / 2) + 1, quorumOf);
}
