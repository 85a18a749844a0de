import { covers, isDone, isOutage, type Locker } from '../../src/leasing/locker.ts';
import { SubstituteGrant } from '../../src/leasing/several/grant-set.ts';
import type { LockError } from '../../src/protocol/lock-error.ts';
import type { Backend } from '../backends/backend.ts';
import {
  type AcquireFrom,
  acquireFrom,
  defineGroup,
  type Group,
  joinQueues,
  type Member,
  type Members,
} from './members.ts';
import { rankFor } from './rendezvous.ts';

function homeOf(members: Members, key: string): Locker {
  return (rankFor(key, members.all)[0] as Member).locker;
}

/**
 * Asks every member, because a lease that another member granted during an outage outlives that outage.
 * If nothing is found and the key's home does not answer, the holder may be there, so the call fails.
 */
async function askAbout<T>(
  members: Members,
  key: string,
  ask: (locker: Locker) => Promise<T>,
  found: (answer: T) => boolean,
): Promise<T[]> {
  const home = homeOf(members, key);
  const atHome = ask(home);
  const answers = await members.askEach((locker) => (locker === home ? atHome : ask(locker)));
  if (!answers.some(found)) await atHome;
  return answers;
}

function failoverOf(members: Members): Group {
  return {
    scope: members.scope,

    checkTerms: (request) => homeOf(members, request.key).checkTerms?.(request),

    acquire(request, wait) {
      const ranked = rankFor(request.key, members.all);
      const mayMove = request.mode !== 'once' && covers('shard', request.minScope);
      const take = async (acquire: AcquireFrom) => {
        const outages: LockError[] = [];
        for (const member of ranked) {
          try {
            const outcome = await acquire(member, request, wait);
            // Another member's lease excludes only the callers who fell to that same member.
            return outages.length === 0 || isDone(outcome) ? outcome : new SubstituteGrant(outcome, 'shard');
          } catch (error) {
            if (!isOutage(error, wait) || !mayMove) throw error;
            outages.push(error);
          }
        }
        throw members.tooFew(outages);
      };
      return mayMove ? members.withSecondChance(wait, take) : take(acquireFrom);
    },

    // Only the home member's leases have a fence, so only they can have been detached.
    resume: (ticket, wait) => homeOf(members, ticket.key).resume(ticket, wait),

    async inspect(key) {
      const reports = await askAbout(
        members,
        key,
        (locker) => locker.inspect(key),
        (report) => report.holders.length > 0,
      );
      return { holders: reports.flatMap((report) => report.holders), ...joinQueues(reports) };
    },

    async forceRelease(key, fence, reason) {
      const counts = await askAbout(
        members,
        key,
        (locker) => locker.forceRelease(key, fence, reason),
        Boolean,
      );
      return counts.reduce((sum, count) => sum + count);
    },

    // A cap goes to the stand-ins too, so that it holds during an outage.
    async administer(key, request) {
      return Math.max(
        ...(await askAbout(
          members,
          key,
          (locker) => locker.administer(key, request),
          () => false,
        )),
      );
    },

    probe: () => members.probe(),
    close: () => members.close(),
  };
}

/**
 * Spreads keys over several deployments. While a key's own is unreachable, the next in a fixed order stands in,
 * with leases of scope `shard`. It favours availability over exclusion.
 */
export function failover(members: readonly Backend[]): Backend {
  return defineGroup(members, () => 1, failoverOf);
}
