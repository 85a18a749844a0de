// Counts what Cloudflare bills, on the real object inside the wrapper of workers/counting.ts.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Cost, Usage } from '../results.ts';
import { TOKEN, urlOf } from '../rig/address.ts';
import { KEEP_MS } from '../systems/system.ts';
import type { Counts } from '../workers/counts.ts';
import { type Cycle, checkExclusion, type Lane, nowMs, runCycle } from './cycles.ts';
import { startHerd } from './herd.ts';
import { contenders } from './loops.ts';
import type { Round } from './workload.ts';

const CYCLES = 1000;
const KEPT_PACE = { count: 200, everyMs: 100 };
const WAITERS = 999;
/** An idle object is put to sleep about 10 s after its last report to the board. */
const IDLE_MS = 13_000;

async function readCounts({ endpoint }: Round): Promise<Counts> {
  return (await (await fetch(`${urlOf(endpoint)}/counts`)).json()) as Counts;
}

async function usageOf(round: Round, lanes: Lane[], { count = CYCLES, everyMs = 0 } = {}): Promise<Usage> {
  const before = await readCounts(round);
  const startMs = nowMs();
  const cycles: Cycle[] = [];
  let started = 0;
  await Promise.all(
    lanes.map(async (lane) => {
      while (started++ < count) {
        cycles.push(await runCycle(lane));
        if (everyMs > 0) await sleep(Math.max(0, startMs + started * everyMs - nowMs()));
      }
    }),
  );
  const awakeSeconds = (nowMs() - startMs) / 1000 / count;
  const after = await readCounts(round);
  checkExclusion(cycles, 1);
  if (after.rows === before.rows)
    throw new Error('No write was counted: the wrapper misses how the object stores.');
  const each = (name: keyof Counts) => (after[name] - before[name]) / count;
  return {
    rows: each('rows'),
    requests: each('requests'),
    socketMessages: each('socketMessages'),
    awakeSeconds,
  };
}

/** A long hold puts its key on the board whether or not anyone waits, so those rows are not the waiters'. */
async function untilListed({ endpoint, key }: Round): Promise<void> {
  const headers = { authorization: `Bearer ${TOKEN}` };
  for (let tries = 0; tries < 60; tries++) {
    const { keys } = (await (await fetch(`${urlOf(endpoint)}/v1/keys`, { headers })).json()) as {
      keys: { key: string }[];
    };
    if (keys.some((each) => each.key === key)) return;
    await sleep(500);
  }
  throw new Error('The held key never reached the board.');
}

async function costOfWaiting(round: Round): Promise<Pick<Cost, 'rowsPerWaiter' | 'hibernates'>> {
  const herd = await startHerd(round);
  await untilListed(round);
  const held = await readCounts(round);
  await herd.addWaiters(WAITERS);
  const queued = await readCounts(round);
  await sleep(IDLE_MS);
  // Asking for the status wakes the object, which must still know its waiters.
  const waiting = await herd.waiting();
  const woken = await readCounts(round);
  await herd.finish();
  return {
    rowsPerWaiter: (woken.rows - held.rows) / WAITERS,
    hibernates: woken.constructions > queued.constructions && waiting === WAITERS,
  };
}

/** Every scenario uses one key, since the counts are those of the whole worker. */
export async function measureCost(round: Round): Promise<Cost> {
  const waiting = await costOfWaiting(round);
  const http: Round = { ...round, connect: () => round.connect({ transport: 'http' }) };
  const keeping: Round = { ...round, connect: () => round.connect({ keepMs: KEEP_MS }) };
  return {
    alone: await usageOf(round, await contenders(round, 1, 1, 'none')),
    contended: await usageOf(round, await contenders(round, 32, 1, '1 ms')),
    overHttp: await usageOf(round, await contenders(http, 1, 1, 'none')),
    kept: await usageOf(round, await contenders(keeping, 1, 1, 'none'), KEPT_PACE),
    ...waiting,
  };
}
