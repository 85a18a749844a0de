import { setTimeout as sleep } from 'node:timers/promises';
import type { Figures } from '../results.ts';
import type { Client } from '../systems/system.ts';
import { type Lane, nextWindow, runCycle, runLane, summarise } from './cycles.ts';
import { inBatches, type Round, type Workload } from './workload.ts';

async function measure(round: Round, lanes: Lane[], limit = 1): Promise<Figures> {
  const before = await round.messages?.();
  const window = nextWindow(round.seconds);
  const cycles = await Promise.all(lanes.map((lane) => runLane(lane, window.untilMs)));
  const after = await round.messages?.();
  const figures = summarise(cycles, limit, window);
  if (before === undefined || after === undefined) return figures;
  return { ...figures, messages: (after - before) / cycles.flat().length };
}

/** Opens whatever connections the lane will use: some clients open a socket only on a key's second use. */
async function warm(lane: Lane): Promise<Lane> {
  await runCycle(lane);
  await runCycle(lane);
  return lane;
}

export function alone(count: number, keys: 'same' | 'new'): Workload['run'] {
  return async (round) => {
    const client = await round.connect({ newKeys: keys === 'new' });
    let made = 0;
    const make = () => Array.from({ length: count }, () => `${round.key}:${made++}`);
    const same = make();
    const nextKeys = keys === 'new' ? make : () => same;
    return measure(round, [await warm({ client, nextKeys, limit: 1, hold: 'none' })]);
  };
}

export function newKeys(callers: number): Workload['run'] {
  return async (round) => {
    const client = await round.connect({ newKeys: true, callers });
    let made = 0;
    const lane = await warm({ client, nextKeys: () => [`${round.key}:${made++}`], limit: 1, hold: 'none' });
    return measure(round, Array(callers).fill(lane));
  };
}

export function contenders(round: Round, count: number, limit: number, hold: Lane['hold']): Promise<Lane[]> {
  const keys = [round.key];
  return inBatches(count, async () => ({ client: await round.connect(), nextKeys: () => keys, limit, hold }));
}

export function contended(count: number, limit: number, hold: Lane['hold']): Workload['run'] {
  return async (round) => measure(round, await contenders(round, count, limit, hold), limit);
}

/** `callers` share `count` clients, which have all connected before the round begins. */
export function queued(count: number, callers: number): Workload['run'] {
  return async (round) => {
    const lanes = await Promise.all((await contenders(round, count, 1, '1 ms')).map(warm));
    return measure(
      round,
      Array.from({ length: callers }, (_, at) => lanes[at % count] as Lane),
    );
  };
}

const WAVE_MS = 50;

/**
 * The queue fills behind a holder, with one caller from each client at a time. Callers that asked together would stand
 * together, and most hand-overs would stay inside one client.
 */
export function longQueue(count: number, callers: number): Workload['run'] {
  return async (round) => {
    const lanes = await Promise.all((await contenders(round, count, 1, '1 ms')).map(warm));
    const release = await (await round.connect()).acquire([round.key], 1);
    const fillMs = Math.ceil(callers / count) * WAVE_MS;
    const window = nextWindow(round.seconds, fillMs);
    const running = Array.from({ length: callers }, async (_, at) => {
      await sleep(Math.floor(at / count) * WAVE_MS);
      return runLane(lanes[at % count] as Lane, window.untilMs);
    });
    const [cycles] = await Promise.all([Promise.all(running), sleep(fillMs).then(release)]);
    // A round is shorter than one pass through the queue, so it says nothing of waits or fairness.
    return { cyclesPerSecond: summarise(cycles, 1, window).cyclesPerSecond };
  };
}

/** Two clients take the key by turns, so that each finds it where the other left it. */
export const alternating: Workload['run'] = async (round) => {
  const lanes = await contenders(round, 2, 1, 'none');
  for (const lane of lanes) await warm(lane);
  let turns = 0;
  const acquire: Client['acquire'] = (keys, limit) =>
    (lanes[turns++ % 2] as Lane).client.acquire(keys, limit);
  return measure(round, [{ ...(lanes[0] as Lane), client: { acquire, close() {} } }]);
};

export function parallel(count: number): Workload['run'] {
  return async (round) => {
    const client = await round.connect({ callers: count });
    // Every round takes the same keys, since making new ones is another workload.
    const lanes = await inBatches(count, (index) => {
      const keys = [`parallel:${round.system}:${index}`];
      return warm({ client, nextKeys: () => keys, limit: 1, hold: '1 ms' });
    });
    return measure(round, lanes);
  };
}
