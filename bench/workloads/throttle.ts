import { setTimeout as sleep } from 'node:timers/promises';
import type { Figures } from '../results.ts';
import { median, percentile } from '../statistics.ts';
import type { Rate } from '../systems/system.ts';
import { nowMs } from './cycles.ts';
import { inBatches, type Workload } from './workload.ts';

/** Calls are timed where they arrive, and one reply may take this much longer than another. */
const JITTER_MS = 100;

/** The most of these ascending times that any stretch shorter than `lengthMs` holds. */
export function mostWithin(times: readonly number[], lengthMs: number): number {
  let [most, first] = [0, 0];
  for (const [at, atMs] of times.entries()) {
    while (atMs - (times[first] as number) >= lengthMs) first++;
    most = Math.max(most, at - first + 1);
  }
  return most;
}

/** Goes by how long each `rate` calls took, since a plain count depends on where the round's end cuts a burst. */
export function shareUsed(times: readonly number[], { rate, perMs }: Rate): number {
  const spans = times.slice(rate).map((atMs, at) => atMs - (times[at] as number));
  if (spans.length === 0) throw new RangeError('Too few calls got through. Raise --seconds.');
  return (perMs * spans.length) / spans.reduce((sum, span) => sum + span);
}

export function throttled(count: number, terms: Rate): Workload['run'] {
  return async ({ connect, key, seconds, system }): Promise<Figures> => {
    const callers = await inBatches(count, async () => {
      const { throttle } = await connect();
      if (!throttle) throw new Error(`${system} cannot limit a rate.`);
      // This opens the client's connections.
      await (await throttle(`${key}:warm-up`, terms))();
      return throttle(key, terms);
    });
    const calls: { askedMs: number; grantedMs: number }[] = [];
    async function call(spend: () => Promise<unknown>): Promise<void> {
      const askedMs = nowMs();
      await spend();
      calls.push({ askedMs, grantedMs: nowMs() });
    }

    // One call comes early, so that the load begins late in a period. A fixed window then lets in twice its rate.
    await call(callers[0] as (typeof callers)[0]);
    await sleep(0.7 * terms.perMs);
    const fromMs = nowMs() + terms.perMs / 2;
    const untilMs = fromMs + Math.max(seconds * 1000, 2 * terms.perMs);
    await Promise.all(
      callers.map(async (spend) => {
        while (nowMs() < untilMs) await call(spend);
      }),
    );

    const times = calls.map(({ grantedMs }) => grantedMs);
    const share = shareUsed(
      times.filter((atMs) => atMs >= fromMs && atMs < untilMs),
      terms,
    );
    const waits = calls
      .filter(({ grantedMs }) => grantedMs >= fromMs)
      .map(({ askedMs, grantedMs }) => grantedMs - askedMs);
    return {
      callsPerSecond: (share * terms.rate * 1000) / terms.perMs,
      shareOfRate: share,
      mostInWindow: mostWithin(times, terms.perMs - JITTER_MS),
      medianWaitMs: median(waits),
      p99WaitMs: percentile(waits, 99),
    };
  };
}
