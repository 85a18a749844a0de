import { hasCode, LockError } from '../core/lock-error.ts';
import { MAX_SPOILED } from './exchange.ts';
import type { Grant, Wait } from './grantor.ts';
import { DRIFT_MARGIN_MS } from './link-grant.ts';
import { briefly, type Cancel, onAbort, type Runtime } from './runtime.ts';

export type Step = (wait: Wait) => Promise<Grant>;

/** The grants taken so far by a call that needs several. Losing one of them aborts the wait for the next. */
export class Gathering {
  readonly held: Grant[] = [];
  readonly wait: Wait;
  readonly #runtime: Runtime;
  readonly #stop = new AbortController();
  readonly #unlisten: Cancel[];

  constructor(wait: Wait, runtime: Runtime) {
    this.wait = { ...wait, signal: this.#stop.signal };
    this.#runtime = runtime;
    this.#unlisten = [onAbort(wait.signal, (reason) => this.#stop.abort(reason))];
  }

  /**
   * Runs `gather` until it ends with all that it took still held, starting over after a loss while there is
   * time. Whatever way it fails, everything is given back.
   */
  static async run<T>(
    wait: Wait,
    runtime: Runtime,
    gather: (gathering: Gathering) => Promise<T>,
  ): Promise<T> {
    for (let rounds = 1; ; rounds++) {
      const gathering = new Gathering(wait, runtime);
      try {
        const result = await gather(gathering);
        for (const grant of gathering.held) grant.lost.throwIfAborted();
        wait.signal?.throwIfAborted();
        return result;
      } catch (error) {
        await giveBack(gathering.held, runtime);
        wait.signal?.throwIfAborted();
        if (!hasCode(error, 'lease_lost')) throw error;
        if (rounds >= MAX_SPOILED || runtime.clock.nowMs() >= wait.deadlineMs) {
          throw new LockError('timeout', `One lock was lost during the wait for another. ${error.message}`);
        }
        wait.onQueued?.();
      } finally {
        for (const unlisten of gathering.#unlisten) unlisten();
      }
    }
  }

  keep(grant: Grant): void {
    this.held.push(grant);
    this.#unlisten.push(onAbort(grant.lost, (reason) => this.#stop.abort(reason)));
  }

  /** Waiting is never charged to a lease, so those that were held through a wait are renewed. */
  async topUp(): Promise<void> {
    const nowMs = this.#runtime.clock.nowMs();
    const aged = this.held.filter(
      (grant) => grant.validUntilMs - nowMs < 0.75 * grant.ttlMs - DRIFT_MARGIN_MS,
    );
    // A renewal that fails leaves a lease that is still good, or one whose signal has aborted.
    if (aged.length > 0) await briefly(this.#runtime, Promise.allSettled(aged.map((grant) => grant.renew())));
  }
}

/** Releases grants that never reached the caller, last first. */
export async function giveBack(grants: Grant[], runtime: Runtime): Promise<void> {
  if (grants.length === 0) return;
  await briefly(runtime, Promise.all(grants.toReversed().map((grant) => grant.release({ unused: true }))));
}

/**
 * Takes a grant from every step, or none. It only ever waits for a step while it holds no later one,
 * so callers that agree on the order cannot deadlock.
 */
export function acquireInOrder(steps: Step[], wait: Wait, runtime: Runtime): Promise<Grant[]> {
  return Gathering.run(wait, runtime, async (gathering) => {
    const takeNext = async () => gathering.keep(await (steps[gathering.held.length] as Step)(gathering.wait));
    // Two callers that cannot wait would each grab some keys and both fail. The first key decides between them.
    if (runtime.clock.nowMs() >= wait.deadlineMs) await takeNext();
    if (steps.length - gathering.held.length > 1) await tryAllAtOnce(steps, gathering, runtime);
    while (gathering.held.length < steps.length) await takeNext();
    await gathering.topUp();
    return gathering.held;
  });
}

/** Free keys cost one round trip in all: try the rest without waiting, and keep those before the first miss. */
async function tryAllAtOnce(steps: Step[], gathering: Gathering, runtime: Runtime): Promise<void> {
  const { signal, outlastOutage } = gathering.wait;
  const tries = await Promise.allSettled(
    steps.slice(gathering.held.length).map((step) => step({ deadlineMs: -Infinity, signal })),
  );
  const errors: unknown[] = [];
  const beyondMiss: Grant[] = [];
  for (const outcome of tries) {
    if (outcome.status === 'rejected') errors.push(outcome.reason);
    else if (errors.length > 0) beyondMiss.push(outcome.value);
    else gathering.keep(outcome.value);
  }
  await giveBack(beyondMiss, runtime);
  for (const error of errors) {
    if (!hasCode(error, 'timeout', 'queue_full') && !(outlastOutage && hasCode(error, 'unavailable')))
      throw error;
  }
}
