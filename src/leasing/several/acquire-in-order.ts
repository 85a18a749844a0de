import { hasCode } from '../../protocol/lock-error.ts';
import { within } from '../clock.ts';
import { type Grant, grantOf, type Locker, type LockRequest, type WaitOptions } from '../locker.ts';
import { type Runtime, waitBriefly } from '../runtime.ts';
import { Abort, onAbort } from '../signal.ts';
import { allOrNone, releaseUnused, renewAged } from './all-or-none.ts';
import { enterGate, needingGates } from './gates.ts';

/** How long a caller waits at a gate before it first looks whether its keys are free. Each later pause is twice as long. */
const FIRST_LOOK_MS = 1000;

/** A grant for each request that was served, and a gap for each miss. */
type Tries = (Grant | undefined)[];

/**
 * Takes every key, or none. It never waits for a key while it holds a later one, nor for a gate while it holds any
 * key, so callers that agree on the order cannot deadlock.
 */
export function acquireInOrder(
  locker: Locker,
  requests: LockRequest[],
  callWait: WaitOptions,
  runtime: Runtime,
): Promise<Grant[]> {
  const release = (tries: Tries) =>
    releaseUnused(
      tries.filter((grant) => !!grant),
      runtime,
    );

  return allOrNone(callWait, runtime, async ({ held, add, wait }) => {
    const take = (request: LockRequest) => locker.acquire(request, wait).then(grantOf);
    const hasTime = () => runtime.clock.nowMs() < wait.deadlineMs;

    async function tryOne(request: LockRequest): Promise<Grant | undefined> {
      try {
        return grantOf(await locker.acquire(request, { deadlineMs: -Infinity, signal: wait.signal }));
      } catch (error) {
        if (hasCode(error, 'timeout', 'queue_full') || (wait.outlastOutage && hasCode(error, 'unavailable')))
          return undefined;
        throw error;
      }
    }

    /** Tries all the keys at once without waiting, but for one that is held already. That is one round trip. */
    async function tryAll(taken?: LockRequest, grant?: Grant): Promise<Tries> {
      const outcomes = await Promise.allSettled(
        requests.map((each) => (each === taken ? grant : tryOne(each))),
      );
      const tries = outcomes.map((outcome) => (outcome.status === 'fulfilled' ? outcome.value : undefined));
      const failure = outcomes.find((outcome) => outcome.status === 'rejected');
      if (!failure) return tries;
      await release(tries);
      throw failure.reason;
    }

    const gates: Promise<Grant | undefined>[] = [];
    const leaveGates = new Abort();
    const unlisten = onAbort(wait.signal, (reason) => leaveGates.abort(reason));

    /** Waits for a scarce key while it holds no other, and then tries the rest. */
    async function takeTurn(scarce: LockRequest): Promise<Tries> {
      const gate = enterGate(locker, scarce, { ...wait, signal: leaveGates });
      gates.push(gate.catch(() => undefined));
      // The gate's holders may be dead, or may be waiting for a key that this caller holds in an outer call.
      for (let pauseMs = FIRST_LOOK_MS; !(await within(runtime.clock, pauseMs, gate)); pauseMs *= 2) {
        const grant = await tryOne(scarce);
        const tries = grant ? await tryAll(scarce, grant) : [grant];
        if (tries.every(Boolean)) return tries;
        await release(tries);
      }
      await gate;
      wait.signal?.throwIfAborted();
      return tryAll(scarce, await take(scarce));
    }

    try {
      const first = requests[0] as LockRequest;
      // Two callers that cannot wait would each take some keys, and both fail. The first key decides between them.
      const startsWithFirst = requests.length === 1 || !hasTime();
      let tries = await (startsWithFirst ? tryAll(first, await take(first)) : tryAll());
      for (const scarce of needingGates(requests)) {
        // A nested call cannot let go of what it has borrowed.
        if (tries.every(Boolean) || !hasTime() || tries.some((grant) => grant?.isLoan)) break;
        await release(tries);
        tries = await takeTurn(scarce);
      }
      for (const grant of tries) {
        if (!grant) break;
        add(grant);
      }
      await release(tries.slice(held.length));
      for (const request of requests.slice(held.length)) add(await take(request));
    } finally {
      unlisten();
      leaveGates.abort(new Error('The gate is no longer needed.'));
      const releases = gates.map(async (gate) => (await gate)?.release({ unused: true }));
      if (gates.length > 0) await waitBriefly(runtime, Promise.all(releases));
    }
    await renewAged(held, runtime);
    return held;
  });
}
