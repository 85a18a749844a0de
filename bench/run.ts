import { mkdirSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { availableParallelism, cpus, totalmem, type } from 'node:os';
import { join } from 'node:path';
import { messageOf } from '../src/protocol/lock-error.ts';
import type { Results } from './results.ts';
import { ROOT, TOOLS } from './rig/programs.ts';
import { type Server, type ServerName, startServer } from './rig/servers.ts';
import { inRound, runWorkload } from './rounds.ts';
import { systemNamed } from './systems/index.ts';
import { limiterSystems } from './systems/limiters.ts';
import type { Endpoint } from './systems/system.ts';
import { measureCost } from './workloads/cost.ts';
import { alone, contended } from './workloads/loops.ts';
import type { Round, Workload } from './workloads/workload.ts';

export interface Plan {
  workloads: readonly Workload[];
  systems: readonly string[];
  cost: boolean;
  rounds: number;
  seconds: number | undefined;
}

/** Longer where the server is JavaScript too, which is compiled only once it has run for a while. */
const warmUpSeconds = (system: string) =>
  ['herdlock', 'herdlock-workerd', 'floor', 'floor-alarm'].includes(system) ? 3 : 0.5;
/** About how long counting the costs takes. The limit on a round comes on top. */
const COST_SECONDS = 70;
const PACKAGES = [
  'workerd',
  'ioredis',
  'pg',
  'mysql2',
  'memcache',
  'redis-semaphore',
  '@sesamecare-oss/redlock',
  'bottleneck',
  'rate-limiter-flexible',
  'proper-lockfile',
  'async-mutex',
];

const versionAt = (...folder: string[]): string =>
  JSON.parse(readFileSync(join(ROOT, ...folder, 'package.json'), 'utf8')).version;

function emptyResults(rounds: number): Results {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return {
    date: new Date().toISOString().slice(0, 10),
    hardware: `${availableParallelism()} cores of ${cpus()[0]?.model.trim()}, ${memory}, ${type()}`,
    versions: {
      Herdlock: versionAt(),
      Node: process.versions.node,
      ...Object.fromEntries(PACKAGES.map((name) => [name, versionAt('node_modules', name)])),
    },
    rounds,
    workloads: [],
    skipped: [],
    failures: [],
  };
}

async function warmUp(round: Round): Promise<void> {
  // A rate limiter takes no locks, and warms up within its round.
  if (limiterSystems.includes(systemNamed(round.system))) return;
  // In memory, a lone caller never reaches the code of the queue.
  if (['herdlock-memory', 'async-mutex'].includes(round.system)) await contended(32, 1, 'turn')(round);
  await alone(1, 'same')(round);
}

/** Not in the system's temporary folder, which may be in memory, where an fsync costs nothing. */
function makeScratch(): string {
  mkdirSync(TOOLS, { recursive: true });
  const scratch = mkdtempSync(join(TOOLS, 'bench-'));
  process.on('exit', () => rmSync(scratch, { recursive: true, force: true, maxRetries: 3 }));
  return scratch;
}

export async function runPlan(plan: Plan, progress: (text: string) => void): Promise<Results> {
  const results = emptyResults(plan.rounds);
  const folder = makeScratch();
  const fail = (what: string, error: unknown) => {
    results.failures.push(`${what}: ${messageOf(error)}`);
    progress(`FAILED ${results.failures.at(-1)}`);
  };

  const servers = new Map<ServerName, Promise<Server>>();
  async function endpointOf(name: ServerName | undefined): Promise<Endpoint> {
    if (!name) return { host: '', port: 0, folder };
    const starting = servers.get(name) ?? startServer(name, folder);
    servers.set(name, starting);
    const { host, port, versions } = await starting;
    Object.assign(results.versions, versions);
    return { host, port, folder };
  }
  async function stopServers(): Promise<void> {
    await Promise.allSettled([...servers.values()].map(async (server) => (await server).stop()));
    servers.clear();
  }

  progress('starting servers and warming up');
  const endpoints = new Map<string, Endpoint>();
  for (const system of plan.systems) {
    if (!plan.workloads.some((workload) => workload.systems.includes(system))) continue;
    const endpoint = await endpointOf(systemNamed(system).server).catch((error) => {
      results.skipped.push(`${system}: ${messageOf(error)}`);
    });
    if (!endpoint) continue;
    await inRound({ system, endpoint, seconds: warmUpSeconds(system) }, warmUp).then(
      () => endpoints.set(system, endpoint),
      (error) => fail(`${system}, warming up`, error),
    );
  }

  for (const workload of plan.workloads) {
    if (!workload.systems.some((system) => endpoints.has(system))) continue;
    progress(workload.name);
    const onFailure = (system: string, error: unknown) => fail(`${system}, ${workload.name}`, error);
    results.workloads.push(await runWorkload(workload, endpoints, { ...plan, onFailure }));
  }
  await stopServers();

  if (plan.cost) {
    progress('cost');
    try {
      results.cost = await inRound(
        { system: 'herdlock', endpoint: await endpointOf('counting'), seconds: COST_SECONDS },
        measureCost,
      );
    } catch (error) {
      fail('herdlock, cost', error);
    }
    await stopServers();
  }
  return results;
}
