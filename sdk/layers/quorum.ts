import { type Attempt, allOrNone, releaseUnused, renewAged } from '../../src/leasing/all-or-none.ts';
import { GrantSet } from '../../src/leasing/grant-set.ts';
import {
  type Done,
  type Grant,
  isDone,
  isOutage,
  type Locker,
  type LockRequest,
} from '../../src/leasing/locker.ts';
import type { Runtime } from '../../src/leasing/runtime.ts';
import { hasCode, LockError } from '../../src/protocol/lock-error.ts';
import type { Backend } from '../backends/backend.ts';
import { defineGroup, joinQueues, type Members, naming } from './members.ts';

/**
 * How long a caller that has its majority waits for a further member. It is enough for a release that is on
 * its way there. It is not enough for a lease that the member still shows because it missed the release.
 */
const SPARE_MEMBER_MS = 500;

/**
 * Takes every member that can be reached, one at a time. All clients use one order, so they cannot deadlock,
 * and they queue on the first member rather than race for a majority.
 */
async function acquireMajority(
  members: Members,
  request: LockRequest,
  attempt: Attempt,
  runtime: Runtime,
): Promise<Grant | Done> {
  const { held, wait } = attempt;
  const outages: LockError[] = [];
  for (const member of members.all) {
    // A caller that has passed the queue once is not turned away by the next.
    const terms = held.length === 0 ? request.terms : { ...request.terms, maxQueue: undefined };
    const waitMs = held.length < members.need ? Infinity : SPARE_MEMBER_MS;
    const deadlineMs = Math.min(wait.deadlineMs, runtime.clock.nowMs() + waitMs);
    try {
      const outcome = await naming(
        member,
        member.locker.acquire({ ...request, terms }, { ...wait, deadlineMs }),
      );
      if (isDone(outcome)) {
        await releaseUnused(held.splice(0), runtime);
        return outcome;
      }
      attempt.add(outcome);
    } catch (error) {
      if (isOutage(error, wait)) outages.push(error);
      // Whoever has this member cannot have a majority, since we do.
      else if (held.length < members.need || !hasCode(error, 'timeout', 'queue_full')) throw error;
      if (members.all.length - outages.length < members.need) throw members.tooFew(outages);
    }
  }
  await renewAged(held, runtime);
  return new GrantSet([...held], members.need);
}

function noFence(): LockError {
  return new LockError(
    'invalid',
    'A quorum has no fences, so it can neither resume a lease nor force one by fence.',
  );
}

function quorumOf(members: Members, runtime: Runtime): Locker {
  return {
    scope: members.scope,

    check({ terms: { limit = 1 } }) {
      // With limit 2 on three members, three holders could each have a majority.
      if (limit > 1)
        throw new LockError('invalid', 'limit must be 1 on a quorum: majorities do not bound a semaphore.');
    },

    acquire: (request, wait) =>
      allOrNone(wait, runtime, (attempt) => acquireMajority(members, request, attempt, runtime)),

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
    async forceRelease(key, fence) {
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
          (seen.get(locker) ?? []).map((each) => locker.forceRelease(key, each)),
        );
        return freed.filter(Boolean).length;
      });
      return Math.max(...counts);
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
