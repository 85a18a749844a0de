import { hasCode } from '../../../src/protocol/lock-error.ts';
import type { Ledger } from '../checks/ledger.ts';
import type { Stage } from './call.ts';
import type { Client } from './cast.ts';

const RATE_KEY = 'rate';
const ABORTED = new Error('The caller gave up');
const WORK_FAILED = new Error('The work failed');

/** The callers of `once`, `throttle` and `setLimit`, with the checks that only they can make. */
export class Flow {
  readonly #stage: Stage;
  readonly #rate: { rate: number; perMs: number };
  /** The owners of the throttles that were refused or gave up. */
  readonly #unserved: string[] = [];
  #calls = 0;

  constructor(stage: Stage) {
    const { chance } = stage.world;
    this.#stage = stage;
    this.#rate = { rate: chance.pick([1, 4, 10, 1e9]), perMs: chance.span(200, 6000) };
  }

  async keepCalling(client: Client, who: string, untilMs: number): Promise<void> {
    const { chance, timeline } = this.#stage.world;
    while (timeline.nowMs < untilMs && !client.isClosed) {
      const kind = chance.pick([
        'once',
        'once',
        'once',
        'throttle',
        'throttle',
        'throttle',
        'throttle',
        'admin',
      ] as const);
      const name = `${who}#${++this.#calls}`;
      const asking = { sinceMs: timeline.nowMs };
      client.asking.add(asking);
      timeline.note?.(name, kind);
      await this[kind](client, name).catch((error) => this.#failed(name, error));
      client.hasWaitedOut();
      client.asking.delete(asking);
      await client.machine.sleep(chance.span(5, 1000));
    }
  }

  async once({ locks, machine }: Client, who: string): Promise<void> {
    const { world, cast } = this.#stage;
    const { chance, timeline } = world;
    const key = this.#onceKey();
    const { waitMs, ttlMs, graceMs, headStartMs } = cast.options();
    const fingerprint = chance.hits(0.1) ? 'other' : 'usual';
    const options = {
      waitMs,
      ttlMs,
      graceMs,
      headStartMs,
      fingerprint,
      retainMs: chance.pick([3000, 200_000]),
    };
    timeline.count('call: once');
    const value = await locks.once(
      key,
      async ({ attempt }) => {
        timeline.count(`once: ${attempt > 1 ? 'ran again' : 'ran'}`);
        await machine.sleep(chance.span(5, 4000));
        if (chance.hits(0.3)) throw WORK_FAILED;
        return who;
      },
      options,
    );
    if (value !== who) timeline.count('once: replayed');
    const books = this.#ledgers(key).filter(({ once }) => once.stored.size > 0);
    if (books.length > 1) timeline.violate('one success', `${key} succeeded on ${books.length} services`);
    if (!books[0]?.once.stored.has(JSON.stringify(value)))
      timeline.violate('only what was stored', `${who} got ${value} for ${key}`);
  }

  async throttle(client: Client, who: string): Promise<void> {
    const { world, cast } = this.#stage;
    const { chance, timeline } = world;
    const { locks, machine, hasFallback } = client;
    const { waitMs, maxQueue, headStartMs } = cast.options();
    const someCost = () => Math.ceil(this.#rate.rate * chance.pick([0.1, 0.1, 0.25, 0.5, 1]));
    const cost = someCost();
    const controller = new AbortController();
    const cancel = machine.clock.after(chance.hits(0.3) ? chance.span(1, 2000) : Infinity, () =>
      controller.abort(ABORTED),
    );
    const options = {
      ...this.#rate,
      cost,
      waitMs,
      maxQueue,
      headStartMs,
      owner: who,
      signal: controller.signal,
    };
    timeline.count('call: throttle');
    const spend = await locks
      .throttle(RATE_KEY, options)
      .catch((error) => {
        if (!hasCode(error, 'closed')) this.#unserved.push(who);
        throw error;
      })
      .finally(cancel);
    const mayBeLocal = hasFallback && this.#stage.hasOutages;
    if (!mayBeLocal && this.#chargeOf(who) < cost)
      timeline.violate('within the rate', `${who} went ahead uncharged`);
    if (chance.hits(0.5)) return;
    await machine.sleep(chance.span(1, 1000));
    timeline.count('call: settle');
    await spend.settle(chance.hits(0.4) ? 0 : someCost());
  }

  /** Every cap has an end, since a late copy of it may come after the call that lifts it. */
  async admin({ locks }: Client): Promise<void> {
    const { world, cast } = this.#stage;
    const { chance, timeline } = world;
    if (chance.hits(0.2)) {
      timeline.count('call: forget');
      await locks.forget(this.#onceKey());
      return;
    }
    const key = chance.pick([...cast.keys, RATE_KEY]);
    const limit = chance.pick([null, 0, 1, 2, key === RATE_KEY ? Math.ceil(this.#rate.rate / 2) : 3]);
    timeline.count('call: setLimit');
    await locks.setLimit(key, limit, limit === null ? {} : { forMs: chance.span(200, 5000) });
  }

  /** With no faults, a call that gave up has spent nothing. */
  checkCharges(): void {
    const { world, isCalm } = this.#stage;
    for (const who of isCalm ? this.#unserved : [])
      if (this.#chargeOf(who) > 0) world.timeline.violate('giving up is free', `${who} was charged`);
  }

  /** A new key comes up every few seconds, so that first attempts race all through the storm. */
  #onceKey(): string {
    const { chance, timeline } = this.#stage.world;
    return `once:${Math.floor((timeline.nowMs + chance.between(0, 3000)) / 3000)}`;
  }

  #ledgers(key: string): Ledger[] {
    return this.#stage.world.services.map((service) => service.object(key).ledger);
  }

  #chargeOf(who: string): number {
    return this.#ledgers(RATE_KEY).reduce((sum, { rate }) => sum + rate.chargeOf(who), 0);
  }

  #failed(who: string, error: unknown): void {
    const { world, isCalm } = this.#stage;
    world.timeline.note?.(who, `got ${error}`);
    if (hasCode(error, 'mismatch')) world.timeline.count('once: mismatch');
    const isExpected =
      error === ABORTED ||
      error === WORK_FAILED ||
      hasCode(error, 'timeout', 'queue_full', 'lease_lost', 'closed', 'mismatch') ||
      (!isCalm && hasCode(error, 'unavailable'));
    if (!isExpected) world.timeline.crash(error);
  }
}
