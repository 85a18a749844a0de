import type { Backend } from '../../../sdk/backends/backend.ts';
import type { Locks } from '../../../sdk/client/locks.ts';
import type { AcquireOptions } from '../../../sdk/client/options.ts';
import type { Share } from '../../../src/protocol/messages.ts';
import type { Machine } from '../world/machine.ts';
import type { Service } from '../world/service.ts';
import type { World } from '../world/world.ts';

export type Layout = 'single' | 'failover' | 'quorum';

/** A caller with this TTL neither detaches its lease nor lets it run out. */
export const STEADY_TTL_MS = 10_000;

export const TIMEOUTS_MS = [500, 2000];

export interface Client {
  name: string;
  machine: Machine;
  locks: Locks;
  timeoutMs: number;
  hasFallback: boolean;
  /** What its bursts ask for, if it has any. Only calls with the same terms share a lease. */
  keeping?: { keepMs: number; ttlMs: number };
  isClosed: boolean;
  /** When each of its calls that has had no answer yet began. */
  asking: Set<{ sinceMs: number }>;
  /** Whether one of its calls has gone unanswered for `timeoutMs`. */
  hasWaitedOut(): boolean;
}

/** The deployments, processes, clients and keys of one seed, and how its callers choose their options. */
export class Cast {
  readonly layout: Layout;
  readonly keys: string[];
  readonly clients: Client[] = [];
  /** How many of the clients use `keepMs`, and of the holds are brief. Long holds leave no key to keep. */
  readonly keeperShare: number;
  /** Whether its callers also use `once`, `throttle`, caps and head starts. */
  readonly hasFlow: boolean;
  readonly #world: World;
  readonly #kinds = new Map<string, string>();

  /** Without `timeoutMs`, each client picks its own. */
  constructor(world: World, timeoutMs?: number) {
    const { chance, timeline } = world;
    this.#world = world;
    this.layout = chance.pick(['single', 'single', 'single', 'single', 'failover', 'quorum']);
    timeline.count(`layout: ${this.layout}`);
    this.hasFlow = this.layout !== 'quorum' && chance.hits(0.4);
    world.latencyMs = chance.pick([1, 5, 20, 60]);
    for (let count = this.layout === 'single' ? 1 : 3; count > 0; count--) world.addService();
    this.keys = ['a', 'b', 'c'].slice(0, chance.whole(1, 3));
    const kinds = ['mutex', 'read-write', ...(this.layout === 'quorum' ? [] : ['semaphore', 'mixed'])];
    for (const key of this.keys) this.#kinds.set(key, chance.pick(kinds));
    const keeperShares = this.layout === 'single' ? [0, 0.4, 0.9] : [0, 0, 0, 0.4];
    this.keeperShare = chance.pick(keeperShares);
    for (let count = chance.whole(2, 3); count > 0; count--) this.#addProcess(timeoutMs);
  }

  share(key: string): Share & { key: string } {
    const { chance } = this.#world;
    const kind = this.#kinds.get(key);
    if (kind === 'mutex') return { key };
    if (kind === 'semaphore') return { key, limit: 3, weight: chance.pick([1, 1, 1, 2, 3]) };
    if (chance.hits(kind === 'mixed' ? 0.2 : 0.6)) return { key, shared: true };
    const limit = kind === 'mixed' ? chance.whole(1, 4) : 1;
    return { key, limit, weight: chance.whole(1, limit) };
  }

  options(): AcquireOptions & { waitMs: number; ttlMs: number } {
    const { chance } = this.#world;
    const ttlMs = chance.pick([chance.span(100, 1000), chance.span(1000, 5000), 3000, STEADY_TTL_MS]);
    return {
      waitMs: chance.pick([0, chance.span(5, 3000), chance.span(2000, 60_000), 30_000, Infinity]),
      ttlMs,
      graceMs: chance.maybe(0.2, chance.pick([0, 300, 2000])),
      minHoldMs: chance.maybe(0.12, chance.span(50, 3000)),
      maxQueue: chance.maybe(0.1, chance.whole(0, 2)),
      maxHoldMs: chance.maybe(0.05, chance.span(50, 3000)),
      autoRenew: chance.maybe(ttlMs === STEADY_TTL_MS ? 0 : 0.1, false),
      headStartMs: chance.maybe(this.hasFlow ? 0.3 : 0, chance.span(10, 60_000)),
      failsafe: chance.maybe(0.15, 'grant'),
      minScope: chance.maybe(0.15, 'global'),
    };
  }

  /** Every client names the same deployments, each in an order of its own. */
  backend(options: Parameters<World['edge']>[1]): Backend {
    const world = this.#world;
    const edges = world.services.map((service: Service) => world.edge(service, options));
    edges.push(...edges.splice(0, world.chance.whole(0, edges.length - 1)));
    return this.layout === 'single' ? (edges[0] as Backend) : world.sdk[this.layout](edges);
  }

  #addProcess(everyTimeoutMs: number | undefined): void {
    const world = this.#world;
    const { chance, timeline } = world;
    const machine = world.addMachine();
    const sharesIo = chance.hits(0.75);
    const fallback = chance.maybe(0.4, world.sdk.memory());
    for (let count = chance.whole(1, 2); count > 0; count--) {
      const transport = chance.pick(['auto', 'auto', 'websocket', 'http'] as const);
      const timeoutMs = everyTimeoutMs ?? chance.pick(TIMEOUTS_MS);
      const name = `${machine.name}.c${count}`;
      const backend = this.backend({ transport, timeoutMs });
      const onEvent = ({ type, key = '' }: { type: string; key?: string }) => {
        timeline.count(`event: ${type}`);
        timeline.note?.(name, `event ${type} ${key}`);
      };
      const locks = world.client(machine, { backend, fallback, onEvent }, sharesIo);
      const asking = new Set<{ sinceMs: number }>();
      // A kept lease can be lost with no fault if the round trip grows past a quarter of `keepMs`.
      const keepMs = Math.max(chance.pick([200, 400, 1000]), 10 * world.latencyMs);
      const ttlMs = chance.pick([keepMs, 3000, STEADY_TTL_MS]);
      let hasWaited = false;
      const hasWaitedOut = () => {
        hasWaited ||= [...asking].some(
          ({ sinceMs }) => (timeline.nowMs - sinceMs) * machine.rate >= timeoutMs - 1,
        );
        return hasWaited;
      };
      this.clients.push({
        name,
        machine,
        locks,
        timeoutMs,
        hasFallback: !!fallback,
        keeping: chance.maybe(this.keeperShare, { keepMs, ttlMs }),
        isClosed: false,
        asking,
        hasWaitedOut,
      });
      timeline.count(`client: ${sharesIo ? transport : 'in a Worker'}`);
      timeline.note?.(name, JSON.stringify({ transport, timeoutMs, sharesIo, fallback: !!fallback }));
    }
  }
}
