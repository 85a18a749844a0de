/** Looks at the locks as users do: whoever has a lease whose signal has not aborted believes that it holds. */
import type { Lease, MultiLease } from '../../../sdk/client/lease.ts';
import type { Machine } from '../world/machine.ts';
import type { Service } from '../world/service.ts';
import type { Timeline } from '../world/timeline.ts';
import type { Asking } from './asking.ts';
import { Keepers } from './keepers.ts';
import type { LedgerNews } from './ledger.ts';
import { exceedsLimit, type Portion, portionOf } from './portions.ts';

interface Belief extends Portion {
  asking: Asking;
  key: string;
  fence: number | null;
  lease: Lease | MultiLease;
  signal: AbortSignal;
}

export class Witness implements LedgerNews {
  /** Leases with this TTL are always renewed and released, so one that runs out had no owner. */
  ownedTtlMs: number | undefined;
  readonly keepers: Keepers;
  readonly #timeline: Timeline;
  readonly #services: Service[];
  readonly #cutAtMs = new Map<string, number>();
  readonly #forcedBlocks: { key: string; firstFence: number; lastFence: number }[] = [];
  #beliefs: Belief[] = [];

  constructor(timeline: Timeline, services: Service[]) {
    this.#timeline = timeline;
    this.#services = services;
    this.keepers = new Keepers(timeline);
  }

  /** To be called the moment a caller has a lease. It gives what to call just before letting go. */
  took(asking: Asking, lease: Lease | MultiLease): () => void {
    const { signal } = lease;
    const beliefs = asking.shares.map(({ key, ...share }) => {
      const fence = 'fence' in lease ? lease.fence : lease.fenceOf(key);
      return { ...portionOf(share), asking, key, fence, lease, signal };
    });
    this.#beliefs.push(...beliefs);
    for (const belief of beliefs) {
      if (belief.fence !== null) this.keepers.took(asking, belief.key, belief.fence);
      this.#checkTogether(belief.key, ({ lease }) => lease.scope === 'global');
      this.#checkTogether(belief.key, (other) => sharesFallback(other, asking.machine));
      if (belief.fence !== null && this.#services.length === 1) this.#checkAgainstKey(belief);
    }
    return () => {
      this.#beliefs = this.#beliefs.filter((belief) => belief.lease !== lease);
    };
  }

  granted(key: string): void {
    // With several services, a fence does not say which of them gave it.
    if (this.#services.length > 1) return;
    for (const belief of this.#beliefs) if (belief.key === key) this.#checkAgainstKey(belief);
  }

  expired(key: string, id: string, ttlMs: number, fence: number): void {
    // When a lease of several parts is lost, the rest are left to run out, unless their holder lets go first.
    const isLeftOver = this.#beliefs.some(
      (each) =>
        each.key === key &&
        each.signal.aborted &&
        (each.fence === null || ('keys' in each.lease && each.fence === fence)),
    );
    if (ttlMs === this.ownedTtlMs && !isLeftOver)
      this.#timeline.violate('no holder without an owner', `${id} ran out on ${key}`);
  }

  cutShort(key: string, by: 'force' | 'grace'): void {
    this.#cutAtMs.set(`${by} ${key}`, this.#timeline.nowMs);
  }

  forcedBlock(key: string, firstFence: number, lastFence: number): void {
    this.#forcedBlocks.push({ key, firstFence, lastFence });
  }

  /** Whether a keeper granted this under a lease that was forced. `Keepers` limits how long that may go on. */
  wasForced(key: string, lease: Lease | MultiLease): boolean {
    const fence = ('fence' in lease ? lease.fence : lease.fenceOf(key)) ?? 0;
    return this.#forcedBlocks.some(
      (each) => each.key === key && fence >= each.firstFence && fence <= each.lastFence,
    );
  }

  wasCut(by: 'force' | 'grace', key: string, sinceMs: number): boolean {
    return (this.#cutAtMs.get(`${by} ${key}`) ?? -1) >= sinceMs;
  }

  #checkAgainstKey(belief: Belief): void {
    const { key, fence, asking } = belief;
    if (fence === null || this.#services[0]?.object(key).ledger.holds(fence) || !this.#counts(belief)) return;
    this.#timeline.violate(
      'signal aborts first',
      `${asking.who} believes in ${key}, fence ${fence}, which ended`,
    );
  }

  #checkTogether(key: string, isBound: (belief: Belief) => boolean): void {
    const together = this.#beliefs.filter((each) => each.key === key && isBound(each) && this.#counts(each));
    if (together.length > 1) this.#timeline.count('caller: held together');
    if (!exceedsLimit(together)) return;
    const holders = together.map(({ asking, lease }) => `${asking.who} (${lease.scope})`).join(' and ');
    this.#timeline.violate('within the limit', `${holders} believe that they hold ${key}`);
  }

  /** Whether the guarantees say that this belief must be true. */
  #counts({ asking, key, signal, lease }: Belief): boolean {
    const { machine, sinceMs, hasGrace } = asking;
    const isExcused = this.wasCut('force', key, sinceMs) || (hasGrace && this.wasCut('grace', key, sinceMs));
    if (!machine.isRunning || signal.aborted || isExcused || this.wasForced(key, lease)) return false;
    // Reading `lease.signal` makes a lease look at the clock. Only just after a pause may it need that help.
    return this.#timeline.nowMs > machine.resumesAtMs + 5 || !lease.signal.aborted;
  }
}

function sharesFallback({ asking, lease }: Belief, machine: Machine): boolean {
  return asking.machine === machine && asking.hasFallback && lease.scope !== 'none';
}
