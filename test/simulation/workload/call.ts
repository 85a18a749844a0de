import type { Lease, MultiLease } from '../../../sdk/client/lease.ts';
import type { AcquireOptions } from '../../../sdk/client/options.ts';
import { covers } from '../../../src/leasing/locker.ts';
import type { Cancel } from '../../../src/leasing/signal.ts';
import { LockError } from '../../../src/protocol/lock-error.ts';
import type { Asking } from '../checks/asking.ts';
import type { World } from '../world/world.ts';
import { type Cast, type Client, STEADY_TTL_MS } from './cast.ts';

export interface Stage {
  world: World;
  cast: Cast;
  /** No fault strikes in this run, so callers may expect more. */
  isCalm: boolean;
  /** Whether a fault may make the service unreachable for as long as `timeoutMs`. */
  hasOutages: boolean;
  /** Every value that some holder has offered as the result of each key's work. */
  results: Set<string>;
}

const KINDS = ['acquire', 'acquire', 'try', 'any', 'all', 'withLock', 'singleflight'];
const BURST_KINDS = ['acquire', 'acquire', 'acquire', 'withLock', 'withLock', 'withLock', 'try', 'all'];

const ABORTED = new Error('The caller gave up');
const WORK_FAILED = new Error('The work failed');
/** A wait may outlast its deadline by the key's last word and by the clean-up, 250 ms each, and round trips. */
const LAST_WORDS_MS = 600;

/** A request that does not wait is given this many timeouts, if it is lost while its key answers others. */
const STALL_TIMEOUTS = 16;

/** One call by one caller, from asking to letting go, with the checks that only its caller can make. */
export class Call {
  readonly #stage: Stage;
  readonly #client: Client;
  readonly #asking: Asking;
  readonly #options: AcquireOptions & { waitMs: number; ttlMs: number };
  readonly #kind: string;
  readonly #isInBurst: boolean;
  #abortsAfterMs = Infinity;
  #isWaiting = true;
  #cancelAbort: Cancel | undefined;

  /** With `burstKey`, it is a short call on that key, on terms that let its client keep the lease. */
  constructor(stage: Stage, client: Client, who: string, burstKey?: string) {
    const { world, cast } = stage;
    const { chance, timeline } = world;
    const { machine, hasFallback } = client;
    this.#stage = stage;
    this.#client = client;
    this.#isInBurst = burstKey !== undefined;
    this.#kind = chance.pick(burstKey ? BURST_KINDS : KINDS);
    const keys = this.#kind === 'all' ? cast.keys.filter(() => chance.hits(0.8)).reverse() : [];
    const shares = (keys.length > 0 ? keys : [burstKey ?? chance.pick(cast.keys)]).map((key) =>
      burstKey ? { key } : cast.share(key),
    );
    this.#options = cast.options();
    const { waitMs, maxHoldMs, failsafe } = this.#options;
    if (burstKey)
      this.#options = { waitMs, maxHoldMs, failsafe, ...(client.keeping as NonNullable<Client['keeping']>) };
    else if (client.keeping && chance.hits(0.3)) this.#options.keepMs = client.keeping.keepMs;
    if (chance.hits(0.15)) {
      const controller = new AbortController();
      const afterMs = chance.span(1, 4000);
      this.#cancelAbort = machine.clock.after(afterMs, () => controller.abort(ABORTED));
      this.#options.signal = controller.signal;
      this.#abortsAfterMs = afterMs;
    }
    const hasGrace = this.#options.graceMs !== undefined || this.#kind === 'singleflight';
    const isSingle = this.#kind !== 'all' && !hasFallback;
    this.#asking = {
      isSingle,
      who,
      machine,
      shares,
      sinceMs: timeline.nowMs,
      hasGrace,
      hasFallback,
      keepMs: this.#options.keepMs,
    };
  }

  async run(): Promise<void> {
    const { timeline } = this.#stage.world;
    const { who, shares } = this.#asking;
    timeline.count(`call: ${this.#kind}`);
    timeline.note?.(who, `${this.#kind} ${JSON.stringify([shares, this.#options]).replaceAll('"', '')}`);
    this.#client.asking.add(this.#asking);
    try {
      await this.#ask();
    } catch (error) {
      this.#failed(error);
    }
    this.#cancelAbort?.();
  }

  async #ask(): Promise<void> {
    const { locks } = this.#client;
    const { shares } = this.#asking;
    const { key, ...share } = shares[0] as Asking['shares'][number];
    const options = { ...this.#options, ...share };
    switch (this.#kind) {
      case 'acquire':
        return this.#hold(await locks.acquire(key, options));
      case 'all':
        return this.#hold(await locks.acquireAll(shares, this.#options));
      case 'try': {
        const lease = await locks.tryAcquire(key, options);
        return lease ? this.#hold(lease) : this.#answered('null');
      }
      case 'any': {
        const outcome = await locks.acquireForAny(key, options);
        return outcome.status === 'locked' ? this.#hold(outcome.lease) : this.#heard(outcome.value, 'done');
      }
      case 'withLock':
        return void (await locks.withLock(key, (lease) => this.#workOrFail(lease), options));
      default: {
        const stale = this.#stage.world.chance.maybe(0.3, () => 'stale');
        const result = await locks.singleflight(key, (lease) => this.#workOrFail(lease), {
          ...options,
          stale,
        });
        return result === 'stale' ? this.#answered('stale') : this.#heard({ result }, 'result');
      }
    }
  }

  async #hold(lease: Lease | MultiLease): Promise<void> {
    const { world, cast } = this.#stage;
    const { chance, timeline } = world;
    const result = await this.#work(lease);
    const hasFences = this.#asking.shares.every(({ key }) =>
      'fence' in lease ? lease.fence : lease.fenceOf(key),
    );
    const mayDetach = hasFences && this.#options.ttlMs !== STEADY_TTL_MS && !this.#options.keepMs;
    if (mayDetach && !lease.signal.aborted && chance.hits(0.15)) {
      const ticket = lease.detach();
      const next = chance.pick(cast.clients.filter(({ machine }) => machine === this.#client.machine));
      timeline.note?.(this.#asking.who, `detaches, for ${next.name}`);
      await next.machine.sleep(chance.span(1, 2000));
      const resumed = await next.locks.resume(ticket);
      timeline.count('outcome: resumed');
      await this.#work(resumed);
      await resumed.release();
    } else {
      const held = await (chance.hits(this.#isInBurst ? 0.05 : 0.4)
        ? lease.complete({ result })
        : lease.release());
      timeline.count(`outcome: release gave ${held}`);
      timeline.note?.(this.#asking.who, `release gave ${held}`);
    }
  }

  async #workOrFail(lease: Lease): Promise<string> {
    const result = await this.#work(lease);
    if (this.#stage.world.chance.hits(0.1)) throw WORK_FAILED;
    return result;
  }

  async #work(lease: Lease | MultiLease): Promise<string> {
    const { world, results, isCalm } = this.#stage;
    const { chance, timeline, witness } = world;
    const { who, machine, shares } = this.#asking;
    this.#answered(`lease of scope ${lease.scope}`);
    if (!covers(lease.scope, isCalm ? 'global' : this.#options.minScope)) {
      timeline.violate('scope', `${who} got a lease of scope ${lease.scope}`);
    }
    if (lease.scope !== 'global') this.#checkWasOutage(`a lease of scope ${lease.scope}`);
    const letGo = witness.took(this.#asking, lease);
    const isBrief = chance.hits(this.#isInBurst ? 0.95 : this.#stage.cast.keeperShare);
    await machine.sleep(isBrief ? chance.span(1, 10) : chance.span(5, chance.hits(0.15) ? 12_000 : 1500));
    if (chance.hits(isBrief ? 0.01 : 0.1)) {
      await lease.renew({ ttlMs: chance.span(1000, 8000) }).catch((error) => this.#failed(error));
      await machine.sleep(chance.span(5, 1500));
    }
    if (isCalm && lease.signal.aborted) this.#checkLossHadCause(lease);
    letGo();
    // Reading the signal may set a timer, so it is read whether or not the run is traced.
    const { aborted } = lease.signal;
    timeline.note?.(who, `lets go${aborted ? ', aborted' : ''}`);
    const result = `${who} at ${timeline.nowMs}`;
    for (const { key } of shares) results.add(`${key} ${result}`);
    return result;
  }

  /** No call leaves the backend unless it was unreachable for `timeoutMs`, to this call or to an earlier one. */
  #checkWasOutage(outcome: string): void {
    if (this.#stage.hasOutages && this.#client.hasWaitedOut()) return;
    this.#stage.world.timeline.violate('only an outage is an outage', `${this.#asking.who} got ${outcome}`);
  }

  #checkLossHadCause(lease: Lease | MultiLease): void {
    const error: LockError = lease.signal.reason;
    const { autoRenew = true, maxHoldMs, ttlMs } = this.#options;
    const { timeline, witness } = this.#stage.world;
    const wasForced = this.#asking.shares.some(
      ({ key }) => witness.wasCut('force', key, this.#asking.sinceMs) || witness.wasForced(key, lease),
    );
    if (!autoRenew || maxHoldMs || ttlMs < 1000 || error.code === 'closed' || wasForced) return;
    timeline.violate(
      'a lease lasts its TTL',
      `${this.#asking.who} lost its lease for nothing: ${error.message}`,
    );
  }

  #heard(value: unknown, outcome: string): void {
    const { world, results } = this.#stage;
    const { result } = (value ?? {}) as { result?: string };
    this.#answered(outcome);
    if (results.has(`${this.#asking.shares[0]?.key} ${result}`)) return;
    world.timeline.violate('done means done', `${this.#asking.who} got ${result}, which nobody made`);
  }

  #failed(error: unknown): void {
    const { world, isCalm } = this.#stage;
    if (error === ABORTED) this.#answered('aborted');
    else if (error === WORK_FAILED) this.#answered('work failed');
    else if (!(error instanceof LockError)) world.timeline.crash(error);
    else {
      const { code, message } = error;
      if (code === 'unavailable' && this.#isWaiting) this.#checkWasOutage(message);
      this.#answered(code);
      const isExpected = ['timeout', 'queue_full', 'lease_lost', 'closed', !isCalm && 'unavailable'].includes(
        code,
      );
      if (!isExpected) world.timeline.violate('no crash', `${this.#asking.who} got ${code}: ${message}`);
    }
  }

  /** The first answer ends the wait. */
  #answered(outcome: string): void {
    const { world, isCalm } = this.#stage;
    const { timeline, latencyMs, services } = world;
    const { who, machine, sinceMs, shares } = this.#asking;
    timeline.count(`outcome: ${outcome}`);
    timeline.note?.(who, `got ${outcome}`);
    // In a storm, each step of a call may have to find out for itself that the other end is silent.
    const steps = shares.length * services.length;
    const slackMs =
      LAST_WORDS_MS + steps * (12 * latencyMs + (isCalm ? 0 : STALL_TIMEOUTS * this.#client.timeoutMs));
    const tookMs = (timeline.nowMs - sinceMs) * machine.rate;
    const mayTakeMs = Math.min(this.#options.waitMs + slackMs, this.#abortsAfterMs + LAST_WORDS_MS);
    if (this.#isWaiting && tookMs > mayTakeMs && machine.resumesAtMs < sinceMs) {
      timeline.violate('waits end in time', `${who} got ${outcome} after ${Math.round(tookMs)} ms`);
    }
    this.#isWaiting = false;
    this.#client.hasWaitedOut();
    this.#client.asking.delete(this.#asking);
  }
}
