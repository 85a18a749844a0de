import { setTimeout as sleep } from 'node:timers/promises';
import type { Figures, Metric, WorkloadResult } from './results.ts';
import { startProxy } from './rig/proxy.ts';
import { spread } from './statistics.ts';
import { systemNamed } from './systems/index.ts';
import type { Client, Endpoint } from './systems/system.ts';
import type { Round, Workload } from './workloads/workload.ts';

const ROUND_LIMIT_MS = 120_000;
/** For a server to finish with the closed connections before the next system is timed. */
const REST_MS_PER_CLIENT = 0.3;

let keys = 0;

/** Runs one round, and closes its clients whatever happens. */
export async function inRound<T>(
  setting: Omit<Round, 'key' | 'connect'>,
  run: (round: Round) => Promise<T>,
): Promise<T> {
  const clients: Client[] = [];
  const limitMs = ROUND_LIMIT_MS + setting.seconds * 1000;
  const hung = sleep(limitMs, undefined, { ref: false }).then(() => {
    throw new Error(`The round did not end within ${limitMs / 1000} s.`);
  });
  const connect: Round['connect'] = async (options = {}) => {
    const client = await systemNamed(setting.system).connect(setting.endpoint, options);
    clients.push(client);
    return client;
  };
  try {
    return await Promise.race([run({ ...setting, key: `key-${keys++}`, connect }), hung]);
  } finally {
    await Promise.race([Promise.allSettled(clients.map(async (client) => client.close())), hung]);
    await sleep(clients.length * REST_MS_PER_CLIENT);
  }
}

function spreads(rounds: Figures[]): WorkloadResult['systems'][string] {
  const metrics = Object.keys(rounds[0] ?? {}) as Metric[];
  return Object.fromEntries(
    metrics.map((metric) => [metric, spread(rounds.map((each) => each[metric] as number))]),
  );
}

/** Every system takes a turn in each round, so that a busy moment on the machine favours none. */
export async function runWorkload(
  workload: Workload,
  endpoints: ReadonlyMap<string, Endpoint>,
  plan: { rounds: number; seconds: number | undefined; onFailure(system: string, error: unknown): void },
): Promise<WorkloadResult> {
  const proxy = workload.delayMs ? startProxy(workload.delayMs) : undefined;
  const seconds = plan.seconds ?? workload.seconds ?? 0;
  const entrants = new Map<string, { endpoint: Endpoint; rounds: Figures[] }>();
  for (const system of workload.systems) {
    const direct = endpoints.get(system);
    if (direct)
      entrants.set(system, { endpoint: { ...direct, ...(await proxy?.before(direct)) }, rounds: [] });
  }

  const roundTrips: number[] = [];
  for (let round = 0; round < plan.rounds; round++) {
    if (proxy) roundTrips.push((await proxy.measure()).roundTripMs);
    const order = [...entrants];
    // Each round starts with another system, since the first and the last meet different conditions.
    order.push(...order.splice(0, round % order.length));
    for (const [system, { endpoint, rounds }] of order) {
      try {
        rounds.push(await inRound({ system, endpoint, seconds, messages: proxy?.messages }, workload.run));
      } catch (error) {
        plan.onFailure(system, error);
        entrants.delete(system);
      }
    }
  }
  await proxy?.stop();

  return {
    name: workload.name,
    title: workload.title,
    ...(proxy && { roundTripMs: spread(roundTrips) }),
    systems: Object.fromEntries([...entrants].map(([system, { rounds }]) => [system, spreads(rounds)])),
  };
}
