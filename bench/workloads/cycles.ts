import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Figures } from '../results.ts';
import { fairness, median, percentile } from '../statistics.ts';
import type { Client } from '../systems/system.ts';

/** The machine's monotonic clock, which its processes share. */
export const nowMs = (): number => Number(process.hrtime.bigint()) / 1e6;

export interface Cycle {
  keys: readonly string[];
  askedMs: number;
  grantedMs: number;
  /** When the holder stopped using the lock, just before it sent the release. */
  leftMs: number;
}

/** One caller, which takes and releases its keys over and over. */
export interface Lane {
  client: Client;
  nextKeys(): readonly string[];
  limit: number;
  hold: keyof typeof holds;
}

export interface Window {
  fromMs: number;
  untilMs: number;
}

const holds = { none: () => undefined, turn: () => nextTurn(), '1 ms': () => sleep(1) };

export async function runCycle({ client, nextKeys, limit, hold }: Lane): Promise<Cycle> {
  const keys = nextKeys();
  const askedMs = nowMs();
  const release = await client.acquire(keys, limit);
  const grantedMs = nowMs();
  await holds[hold]();
  const leftMs = nowMs();
  await release();
  return { keys, askedMs, grantedMs, leftMs };
}

export async function runLane(lane: Lane, untilMs: number): Promise<Cycle[]> {
  const cycles: Cycle[] = [];
  while (nowMs() < untilMs) cycles.push(await runCycle(lane));
  return cycles;
}

/** A window after a lead-in, in which the callers connect and the queue fills. */
export function nextWindow(seconds: number, startInMs = 0): Window {
  const fromMs = nowMs() + startInMs + 100 + seconds * 125;
  return { fromMs, untilMs: fromMs + seconds * 1000 };
}

/** Throws if more than `limit` callers ever believed at once that they held one key. */
export function checkExclusion(cycles: readonly Cycle[], limit: number): void {
  const leaving = new Map<string, number[]>();
  for (const { keys, grantedMs, leftMs } of cycles.toSorted((a, b) => a.grantedMs - b.grantedMs)) {
    for (const key of keys) {
      const holders = [...(leaving.get(key) ?? []).filter((atMs) => atMs > grantedMs), leftMs];
      if (holders.length > limit) {
        throw new Error(
          `Exclusion broken: ${holders.length} held "${key}" at once, with a limit of ${limit}.`,
        );
      }
      leaving.set(key, holders);
    }
  }
}

/** Checks exclusion, then returns the figures of the window. */
export function summarise(lanes: readonly Cycle[][], limit: number, { fromMs, untilMs }: Window): Figures {
  checkExclusion(lanes.flat(), limit);
  // Waits that outlast the window count too: leaving them out would hide the starved.
  const counted = lanes.map((lane) => lane.filter((cycle) => cycle.grantedMs >= fromMs));
  const cycles = counted.flat();
  const waits = cycles.map((cycle) => cycle.grantedMs - cycle.askedMs);
  // Once the window has closed even a starved caller is served, so rates and fairness end with it.
  const grantsByLane = counted.map((lane) =>
    lane.map((cycle) => cycle.grantedMs).filter((atMs) => atMs < untilMs),
  );
  const grants = grantsByLane.flat();
  // A lone caller may fit only a few cycles in the window, so it is timed from grant to grant.
  const cyclesPerMs =
    lanes.length === 1 && grants.length > 1
      ? (grants.length - 1) / (percentile(grants, 100) - percentile(grants, 0))
      : grants.length / (untilMs - fromMs);
  return {
    cyclesPerSecond: cyclesPerMs * 1000,
    medianWaitMs: median(waits),
    p99WaitMs: percentile(waits, 99),
    ...(lanes.length > 1 && { fairness: fairness(grantsByLane.map((lane) => lane.length)) }),
  };
}
