// A quorum has two weak spots, both of availability and neither of exclusion.
//
// A lease is lost if a second member stays down past its TTL before the first is regained. Regaining takes up to six
// seconds from a member's return, and longer if another caller got there first, so leave 20 s between restarts. A
// lease with `autoRenew: false` regains nothing.
//
// A member that was down during a release comes back still holding that lease. The client that released it keeps
// trying to tell it; if that client is gone, callers may wait there for the rest of the TTL. Those that already have
// a majority wait half a second.

import { sleep } from '../../src/leasing/clock.ts';
import { type Grant, grantOf, type LockRequest } from '../../src/leasing/locker.ts';
import { backOffMs, type Runtime } from '../../src/leasing/runtime.ts';
import { GrantSet } from '../../src/leasing/several/grant-set.ts';
import { onAbort } from '../../src/leasing/signal.ts';
import { hasCode, type LockError } from '../../src/protocol/lock-error.ts';
import type { ReleaseOptions } from '../../src/protocol/messages.ts';
import type { Member, Members } from './members.ts';

/** A wait over HTTP keeps the process alive, so it is made in parts, with a pause between them. */
const WAIT_MS = 5000;
const PAUSE_MS = 400;

/**
 * A lease on a majority of members, which goes on asking for those that it lacks.
 *
 * That cannot break exclusion. A regained member is an ordinary grant from that member's queue, and it is added only
 * while the lease still has its majority, so there is no moment at which the holder relies on a minority. It cannot
 * deadlock either, because the holder's release does not wait for it.
 */
export class QuorumGrant extends GrantSet {
  readonly #request: LockRequest;
  readonly #runtime: Runtime;
  readonly #minHoldEndMs: number;
  readonly #stop = new AbortController();

  constructor(members: Members, grants: Map<Member, Grant>, request: LockRequest, runtime: Runtime) {
    super([...grants.values()], members.need);
    this.#request = request;
    this.#runtime = runtime;
    this.#minHoldEndMs = runtime.clock.nowMs() + (request.terms.minHoldMs ?? 0);
    onAbort(this.lost, () => this.#stop.abort());
    for (const member of members.all) {
      const grant = grants.get(member);
      if (grant) this.#regainOnLoss(member, grant);
      else this.#startRegaining(member);
    }
  }

  override stopRenewing(): void {
    this.#stop.abort();
    super.stopRenewing();
  }

  override release(options?: ReleaseOptions): Promise<boolean> {
    this.#stop.abort();
    return super.release(options);
  }

  #regainOnLoss(member: Member, grant: Grant): void {
    onAbort(
      grant.lost,
      (error) => (error as LockError).cause === 'forced' || this.#startRegaining(member, grant),
    );
  }

  #startRegaining(member: Member, lost?: Grant): void {
    // It rejects only once the lease is over.
    this.#regain(member, lost).catch(() => {});
  }

  async #regain(member: Member, lost: Grant | undefined): Promise<void> {
    const { clock } = this.#runtime;
    const { signal } = this.#stop;
    const { key, terms } = this.#request;
    for (;;) {
      await sleep(clock, backOffMs(this.#runtime, 0, PAUSE_MS, PAUSE_MS), signal);
      const minHoldMs = Math.max(0, Math.ceil(this.#minHoldEndMs - clock.nowMs()));
      const request = {
        key,
        mode: 'me',
        terms: { ...terms, ttlMs: this.ttlMs, minHoldMs },
      } as const;
      const grant = await member.locker
        .acquire(request, { deadlineMs: clock.nowMs() + WAIT_MS, signal })
        .then(grantOf)
        // The member is back and busy. It may be keeping the minimum hold of the part that was lost there.
        .catch((error) => void (hasCode(error, 'timeout') && lost?.release({ unused: true })));
      if (!grant) continue;
      // The lease may have been released by force unheard, and must not come back one member at a time.
      const isConfirmed = await Promise.any(this.parts.map((part) => part.renew())).then(
        () => true,
        () => false,
      );
      if (isConfirmed && !this.lost.aborted && !signal.aborted) {
        this.#add(grant);
        return this.#regainOnLoss(member, grant);
      }
      await grant.release({ unused: true });
    }
  }

  /** Takes a further part, and forgets those that were lost. */
  #add(part: Grant): void {
    this.parts = [...this.parts.filter((each) => !each.lost.aborted), part];
    this.held++;
    this.watch(part);
    if (this.lost.aborted) part.stopRenewing(true);
  }
}
