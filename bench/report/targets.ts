import type { Metric, Results } from '../results.ts';
import { RATE } from '../systems/system.ts';
import { dollarsFor } from './prices.ts';

const comparisons = {
  'at least': (value: number, bound: number) => value >= bound,
  'at most': (value: number, bound: number) => value <= bound,
  over: (value: number, bound: number) => value > bound,
  under: (value: number, bound: number) => value < bound,
  exactly: (value: number, bound: number) => value === bound,
};

type Target = [workload: string, what: string, value: number, must: keyof typeof comparisons, bound: number];

export interface Verdict {
  workload: string;
  what: string;
  goal: string;
  value: number | null;
  verdict: 'met' | 'missed' | 'not measured';
}

const REDIS = ['redis-semaphore', 'redis-semaphore-fsync', 'redlock', 'redlock-fsync'];
const DURABLE_REDIS = 'redis-semaphore-fsync';
const ON_WORKERD = 'herdlock-workerd';
const PEERS = [...REDIS, 'etcd', 'poolcounterd'];

/** Whatever was not measured is NaN, and so is any ratio with it: "the best peer" needs every peer. */
function targets({ workloads, cost }: Results): Target[] {
  const named = (name: string) => workloads.find((workload) => workload.name === name);
  const of = (name: string, metric: Metric, system = 'herdlock') =>
    named(name)?.systems[system]?.[metric]?.median ?? NaN;
  const rate = (name: string, peers: string[], own?: string) =>
    of(name, 'cyclesPerSecond', own) / Math.max(...peers.map((peer) => of(name, 'cyclesPerSecond', peer)));
  const p99 = (name: string, peers: string[], own?: string) =>
    of(name, 'p99WaitMs', own) / Math.min(...peers.map((peer) => of(name, 'p99WaitMs', peer)));
  const roundTrips = (name: string, metric: Metric = 'medianWaitMs') =>
    of(name, metric) / (named(name)?.roundTripMs?.median ?? NaN);
  const computations = named('herd')?.systems.herdlock?.computations?.max ?? NaN;
  const busiest = named('throttle-20ms')?.systems.herdlock?.mostInWindow?.max ?? NaN;
  const herdTime = of('herd', 'allAnsweredMs', ON_WORKERD) / of('herd', 'allAnsweredMs', 'floor');
  const inDatabase = (own: string, peer: string, share: number, p99Share?: number): Target[] => {
    const [name, long] = ['databases-2ms', 'databases-queue-2ms'];
    const tail: Target = [
      name,
      `${own}'s p99 wait ÷ ${peer}'s`,
      p99(name, [peer], own),
      'at most',
      p99Share ?? NaN,
    ];
    const slowing = of(long, 'cyclesPerSecond', own) / of(name, 'cyclesPerSecond', own);
    return [
      [name, `${own}'s throughput ÷ ${peer}'s`, rate(name, [peer], own), 'at least', share],
      ...(p99Share ? [tail] : []),
      [long, `${own}'s throughput ÷ its own with 32`, slowing, 'at least', 0.9],
    ];
  };
  const serving = (name: string, toRedis: number, toEtcd: number): Target[] => [
    [name, 'throughput ÷ that of a Redis that syncs', rate(name, [DURABLE_REDIS]), 'at least', toRedis],
    [name, "throughput ÷ etcd's", rate(name, ['etcd']), 'at least', toEtcd],
  ];
  const growth = (metric: Metric) => of('held-100k', metric) / of('held-10k', metric);
  const keeping = (name: string, against: 'Redis' | 'itself', bound: number): Target => {
    const peers = against === 'Redis' ? ['redis-semaphore', 'redlock'] : ['herdlock'];
    const what = against === 'Redis' ? "the better Redis lock's" : 'that without';
    return [
      name,
      `throughput with \`keepMs\` ÷ ${what}`,
      rate(name, peers, 'herdlock-keep'),
      'at least',
      bound,
    ];
  };

  return [
    ...serving('new-key', 1, 2),
    ...serving('new-keys', 0.5, 4),
    ...serving('parallel', 0.6, 4),
    ...serving('contended-20ms', 1, 1),
    [
      'contended-20ms',
      'p99 wait ÷ that of a Redis that syncs',
      p99('contended-20ms', [DURABLE_REDIS]),
      'at most',
      0.333,
    ],
    ['held-100k', 'memory, MiB', of('held-100k', 'memoryMiB'), 'under', 400],
    ['held-100k', 'first answer after a kill, ms', of('held-100k', 'firstAnswerMs'), 'under', 2000],
    ['held-100k', 'time to take them ÷ that for 10,000', growth('allAnsweredMs'), 'at most', 10],
    ['held-100k', 'memory ÷ that for 10,000', growth('memoryMiB'), 'at most', 10],
    ['once', 'a first call ÷ a plain cycle', of('once', 'firstMs') / of('once', 'plainMs'), 'at most', 1.5],
    // The service may happen to clean up another key during a repeat.
    ['once', 'writes per repeat', of('once', 'writingRepeats'), 'under', 0.01],
    ['once-20ms', 'a repeat ÷ the round trip', roundTrips('once-20ms', 'repeatMs'), 'under', 1.5],
    ['throttle-20ms', 'share of the rate used', of('throttle-20ms', 'shareOfRate'), 'at least', 0.98],
    ['throttle-20ms', 'most in a window, in the worst round', busiest, 'at most', RATE.rate],
    ['contended-20ms', "throughput ÷ the best peer's", rate('contended-20ms', PEERS), 'at least', 0.95],
    ['contended-20ms', "p99 wait ÷ the best Redis lock's", p99('contended-20ms', REDIS), 'at most', 0.4],
    ['contended-20ms', "p99 wait ÷ etcd's", p99('contended-20ms', ['etcd']), 'at most', 1],
    ['contended-20ms', 'fairness', of('contended-20ms', 'fairness'), 'at least', 0.99],
    ['contended', "p99 wait ÷ the best Redis lock's", p99('contended', REDIS), 'at most', 0.2],
    ['alone', "throughput on workerd ÷ the floor's", rate('alone', ['floor'], ON_WORKERD), 'at least', 0.85],
    ['alone', "throughput ÷ etcd's", rate('alone', ['etcd']), 'at least', 1.5],
    // A handshake before the request would make it two at the least.
    ['new-key-20ms', 'median wait ÷ the round trip', roundTrips('new-key-20ms'), 'under', 2],
    ['eight-keys-20ms', 'median wait ÷ the round trip', roundTrips('eight-keys-20ms'), 'at most', 2],
    ['herd', 'computations, in the worst round', computations, 'exactly', 1],
    ['herd', "time to answer all on workerd ÷ the floor's", herdTime, 'at most', 1.5],
    [
      'sqlite',
      "throughput ÷ proper-lockfile's",
      rate('sqlite', ['proper-lockfile'], 'herdlock-sqlite'),
      'over',
      1,
    ],
    [
      'sqlite',
      "p99 wait ÷ proper-lockfile's",
      p99('sqlite', ['proper-lockfile'], 'herdlock-sqlite'),
      'under',
      1,
    ],
    [
      'new-key',
      "throughput on workerd ÷ the floor's",
      rate('new-key', ['floor'], ON_WORKERD),
      'at least',
      0.8,
    ],
    keeping('alone', 'Redis', 10),
    keeping('alone-20ms', 'Redis', 1000),
    keeping('four-clients-20ms', 'Redis', 4),
    keeping('contended-20ms', 'itself', 0.95),
    keeping('alternating-20ms', 'itself', 0.9),
    [
      'memory-alone',
      "CPU time per cycle ÷ async-mutex's",
      of('memory-alone', 'cpuMicroseconds', 'herdlock-memory') /
        of('memory-alone', 'cpuMicroseconds', 'async-mutex'),
      'at most',
      2,
    ],
    ...inDatabase('herdlock-postgres', 'pg_advisory_lock', 0.7),
    ...inDatabase('herdlock-mysql', 'GET_LOCK', 0.5),
    ...inDatabase('herdlock-redis', 'redis-semaphore', 1, 0.25),
    ...inDatabase('herdlock-memcached', 'memcached-add', 0.7, 0.4),
    ['cost', 'rows written per cycle, alone', cost?.alone.rows ?? NaN, 'under', 2.1],
    ['cost', 'rows written per cycle, contended', cost?.contended.rows ?? NaN, 'under', 1.1],
    [
      'cost',
      'dollars a million with `keepMs`, at ten a second',
      cost ? dollarsFor(cost.kept) : NaN,
      'under',
      1,
    ],
    ['cost', 'rows written per waiter', cost?.rowsPerWaiter ?? NaN, 'exactly', 0],
    ['cost', 'hibernates with idle sockets (1 is yes)', Number(cost?.hibernates), 'exactly', 1],
  ];
}

export function judge(results: Results): Verdict[] {
  return targets(results).map(([workload, what, value, must, bound]) => {
    const target = { workload, what, goal: `${must} ${bound}` };
    if (Number.isNaN(value)) return { ...target, value: null, verdict: 'not measured' };
    return { ...target, value, verdict: comparisons[must](value, bound) ? 'met' : 'missed' };
  });
}
