import { hasCode, LockError } from '../../src/core/lock-error.ts';
import { Gathering, giveBack } from '../../src/leasing/acquire-in-order.ts';
import {
  type Ask,
  type Done,
  type Grant,
  type Grantor,
  isDone,
  isOutage,
} from '../../src/leasing/grantor.ts';
import { JoinedGrant } from '../../src/leasing/joined-grant.ts';
import type { Backend } from '../backend.ts';
import type { Platform } from '../platform/platform.ts';
import { defineGroup, joinQueues, type Members, naming } from './members.ts';

/**
 * How long a caller that has its majority waits for a further member: enough for a release that is on its
 * way there, and not for the lease that a member still shows because it was down when it was released.
 */
const SPARE_MEMBER_MS = 500;

/**
 * Takes every member that can be reached, one at a time. All clients use one order, so they cannot deadlock,
 * and they queue on the first member rather than race for a majority.
 */
async function gather(
  members: Members,
  ask: Ask,
  gathering: Gathering,
  platform: Platform,
): Promise<Grant | Done> {
  const { held, wait } = gathering;
  const outages: LockError[] = [];
  for (const member of members.all) {
    // A caller that has passed the queue once is not turned away by the next.
    const terms = held.length === 0 ? ask.terms : { ...ask.terms, maxQueue: undefined };
    const patienceMs = held.length < members.need ? Infinity : SPARE_MEMBER_MS;
    const deadlineMs = Math.min(wait.deadlineMs, platform.clock.nowMs() + patienceMs);
    try {
      const outcome = await naming(member, member.watch.acquire({ ...ask, terms }, { ...wait, deadlineMs }));
      if (isDone(outcome)) {
        await giveBack(held.splice(0), platform);
        return outcome;
      }
      gathering.keep(outcome);
    } catch (error) {
      if (isOutage(error, wait)) outages.push(error);
      // Whoever has this member cannot have a majority, since we do.
      else if (held.length < members.need || !hasCode(error, 'timeout', 'queue_full')) throw error;
      if (members.all.length - outages.length < members.need) throw members.tooFew(outages);
    }
  }
  await gathering.topUp();
  return new JoinedGrant([...held], members.need);
}

function noFence(): LockError {
  return new LockError(
    'invalid',
    'A quorum has no fences, so it can neither resume a lease nor force one by fence.',
  );
}

function quorumOf(members: Members, platform: Platform): Grantor {
  return {
    scope: members.scope,

    checkTerms({ limit = 1 }) {
      // With limit 2 on three members, three holders could each have a majority.
      if (limit > 1)
        throw new LockError('invalid', 'limit must be 1 on a quorum: majorities do not bound a semaphore.');
    },

    acquire: (ask, wait) =>
      Gathering.run(wait, platform, (gathering) => gather(members, ask, gathering, platform)),

    resume: () => Promise.reject(noFence()),

    // Those who have come furthest are on the last members.
    async inspect(key) {
      const reports = (await members.askEach((grantor) => grantor.inspect(key))).reverse();
      return {
        holders: reports.find((report) => report.holders.length > 0)?.holders ?? [],
        ...joinQueues(reports),
      };
    },

    // Read first and forced by fence: once one member is free, the next caller starts to take the others.
    async forceRelease(key, fence) {
      if (fence !== undefined) throw noFence();
      const seen = new Map<Grantor, number[]>();
      await members.askEach(async (grantor) => {
        const { holders } = await grantor.inspect(key);
        seen.set(
          grantor,
          holders.map((holder) => holder.fence),
        );
      });
      const counts = await members.askEach(async (grantor) => {
        const freed = await Promise.all(
          (seen.get(grantor) ?? []).map((each) => grantor.forceRelease(key, each)),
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
