import type { LockError } from '../../src/core/lock-error.ts';
import { covers, type Grantor, isDone, isOutage, narrowest, type Scope } from '../../src/leasing/grantor.ts';
import { JoinedGrant } from '../../src/leasing/joined-grant.ts';
import type { Backend } from '../backend.ts';
import { rankFor } from './key-order.ts';
import { defineGroup, joinQueues, type Member, type Members, naming } from './members.ts';

/** It excludes only callers that fell to the same member, and its fence means nothing beside the home member's. */
class StandInGrant extends JoinedGrant {
  override get scope(): Scope {
    return narrowest([super.scope, 'shard']);
  }
}

function homeOf(members: Members, key: string): Grantor {
  return (rankFor(key, members.all)[0] as Member).watch.grantor;
}

/**
 * Asks every member, since leases on a stand-in outlive the outage. To find nothing proves nothing while the
 * key's home does not answer, so that fails.
 */
async function askAbout<T>(
  members: Members,
  key: string,
  ask: (grantor: Grantor) => Promise<T>,
  found: (answer: T) => boolean,
): Promise<T[]> {
  const home = homeOf(members, key);
  const atHome = ask(home);
  const answers = await members.askEach((grantor) => (grantor === home ? atHome : ask(grantor)));
  if (!answers.some(found)) await atHome;
  return answers;
}

function failoverOf(members: Members): Grantor {
  return {
    scope: members.scope,

    async acquire(ask, wait) {
      const ranked = rankFor(ask.key, members.all);
      const allowed = covers('shard', ask.minScope) ? ranked : ranked.slice(0, 1);
      const outages: LockError[] = [];
      for (const member of allowed) {
        try {
          const outcome = await naming(member, member.watch.acquire(ask, wait));
          return outages.length === 0 || isDone(outcome) ? outcome : new StandInGrant([outcome]);
        } catch (error) {
          if (!isOutage(error, wait)) throw error;
          outages.push(error);
        }
      }
      throw allowed === ranked ? members.tooFew(outages) : outages[0];
    },

    // Only the home member's leases have a fence, so only they can have been detached.
    resume: (ticket, signal) => homeOf(members, ticket.key).resume(ticket, signal),

    async inspect(key) {
      const reports = await askAbout(
        members,
        key,
        (grantor) => grantor.inspect(key),
        (report) => report.holders.length > 0,
      );
      return { holders: reports.flatMap((report) => report.holders), ...joinQueues(reports) };
    },

    async forceRelease(key, fence) {
      const counts = await askAbout(members, key, (grantor) => grantor.forceRelease(key, fence), Boolean);
      return counts.reduce((sum, count) => sum + count);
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
