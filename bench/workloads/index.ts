import { redisSystems } from '../systems/redis.ts';
import { RATE } from '../systems/system.ts';
import { heldLeases } from './capacity.ts';
import { cpuPerCycle } from './cpu.ts';
import { herd } from './herd.ts';
import { alone, alternating, contended, longQueue, newKeys, parallel, queued } from './loops.ts';
import { firstAndRepeat } from './once.ts';
import { acrossProcesses, killedHolder } from './processes.ts';
import { throttled } from './throttle.ts';
import type { Workload } from './workload.ts';

const locks = ['herdlock', 'redis-semaphore', 'redlock', 'etcd', 'poolcounterd'];
const withFsync = ['herdlock', ...redisSystems.map(({ name }) => name), 'etcd', 'poolcounterd'];
const manyKeys = ['herdlock', 'redis-semaphore', 'redis-semaphore-fsync', 'etcd'];
const delayMs = 20;

/** Herdlock in each database, and then the usual lock on the same server. */
const inDatabases = [
  ['herdlock-postgres', 'pg_advisory_lock'],
  ['herdlock-mysql', 'GET_LOCK'],
  ['herdlock-redis', 'redis-semaphore'],
  ['herdlock-memcached', 'memcached-add'],
] as const;
const databases = inDatabases.flat();

// Those that touch many keys come last, so that the alarms which they leave disturb no others.
export const workloads: readonly Workload[] = [
  {
    name: 'contended-20ms',
    title: '32 contenders on one key, 20 ms away',
    systems: [...withFsync, 'herdlock-keep', 'herdlock-workerd'],
    delayMs,
    seconds: 8,
    run: contended(32, 1, '1 ms'),
  },
  {
    name: 'contended',
    title: '32 contenders on one key, loopback',
    systems: withFsync,
    seconds: 3,
    run: contended(32, 1, '1 ms'),
  },
  {
    name: 'alone',
    title: 'One client, loopback',
    systems: [...withFsync, 'herdlock-keep', 'herdlock-workerd', 'floor'],
    seconds: 1.5,
    run: alone(1, 'same'),
  },
  {
    name: 'alone-20ms',
    title: 'One client, 20 ms away',
    systems: [...locks, 'herdlock-keep', 'floor'],
    delayMs,
    seconds: 1,
    run: alone(1, 'same'),
  },
  {
    name: 'four-clients-20ms',
    title: '4 clients of 8 callers on one key, 20 ms away',
    systems: ['herdlock', 'herdlock-keep', 'redis-semaphore', 'redlock'],
    delayMs,
    seconds: 4,
    run: queued(4, 32),
  },
  {
    name: 'alternating-20ms',
    title: 'Two clients by turns on one key, 20 ms away',
    systems: ['herdlock', 'herdlock-keep'],
    delayMs,
    seconds: 2,
    run: alternating,
  },
  {
    name: 'semaphore-20ms',
    unpublished: true,
    title: '32 contenders on a semaphore of 8, 20 ms away',
    systems: ['herdlock', 'redis-semaphore', 'redis-semaphore-fsync', 'poolcounterd'],
    delayMs,
    seconds: 1.5,
    run: contended(32, 8, '1 ms'),
  },
  {
    name: 'eight-keys-20ms',
    title: 'Eight free keys at once, 20 ms away',
    systems: ['herdlock', 'redlock', 'redlock-fsync', 'etcd'],
    delayMs,
    seconds: 1,
    run: alone(8, 'same'),
  },
  {
    name: 'throttle-20ms',
    title: `32 clients on a rate of ${RATE.rate} a second, 20 ms away`,
    systems: ['herdlock', 'bottleneck', 'rate-limiter-flexible'],
    delayMs,
    seconds: 5,
    run: throttled(32, RATE),
  },
  {
    name: 'once-20ms',
    title: 'One caller of `once`, 20 ms away',
    systems: ['herdlock'],
    delayMs,
    seconds: 1.5,
    run: firstAndRepeat,
  },
  {
    name: 'once',
    title: 'One caller of `once`, loopback',
    systems: ['herdlock'],
    seconds: 3,
    run: firstAndRepeat,
  },
  {
    name: 'crash',
    unpublished: true,
    title: "From a holder's SIGKILL to the next grant, with a TTL of 2 s",
    systems: ['herdlock', 'herdlock-grace-0', 'redis-semaphore', 'redlock', 'etcd', 'poolcounterd'],
    run: killedHolder(2000),
  },
  {
    name: 'sqlite',
    title: '8 processes on one key, on one host',
    systems: ['herdlock-sqlite', 'proper-lockfile'],
    seconds: 2,
    run: acrossProcesses(8),
  },
  {
    name: 'memory',
    unpublished: true,
    title: '32 contenders on one key, in one process',
    systems: ['herdlock-memory', 'async-mutex'],
    seconds: 0.3,
    run: contended(32, 1, 'turn'),
  },
  {
    name: 'memory-alone',
    title: 'One caller of withLock, in one process',
    systems: ['herdlock-memory', 'async-mutex'],
    seconds: 1,
    run: cpuPerCycle,
  },
  {
    name: 'databases-2ms',
    title: '32 contenders on one key in a database, 2 ms away',
    systems: databases,
    delayMs: 2,
    seconds: 4,
    run: queued(32, 32),
  },
  {
    name: 'databases-queue-2ms',
    title: '1,000 contenders in 32 clients on one key in a database, 2 ms away',
    systems: inDatabases.map(([own]) => own),
    delayMs: 2,
    seconds: 4,
    run: longQueue(32, 1000),
  },
  {
    name: 'databases',
    unpublished: true,
    title: '32 contenders on one key in a database, loopback',
    systems: databases,
    seconds: 2,
    run: queued(32, 32),
  },
  {
    name: 'databases-alone-2ms',
    unpublished: true,
    title: 'One client of a database, 2 ms away',
    systems: databases,
    delayMs: 2,
    seconds: 1,
    run: alone(1, 'same'),
  },
  {
    name: 'databases-alone',
    unpublished: true,
    title: 'One client of a database, loopback',
    systems: databases,
    seconds: 1,
    run: alone(1, 'same'),
  },
  {
    name: 'herd',
    title: 'A herd of 1,000 on one computation, loopback',
    systems: ['herdlock', 'herdlock-workerd', 'poolcounterd', 'floor'],
    run: herd(1000),
  },
  {
    name: 'new-key-20ms',
    title: 'A new key each time, 20 ms away',
    systems: [...locks, 'herdlock-workerd', 'floor'],
    delayMs,
    seconds: 1,
    run: alone(1, 'new'),
  },
  {
    name: 'eight-new-keys-20ms',
    unpublished: true,
    title: 'Eight new keys at once, 20 ms away',
    systems: ['herdlock', 'redlock', 'redlock-fsync', 'etcd'],
    delayMs,
    seconds: 1,
    run: alone(8, 'new'),
  },
  {
    name: 'new-key',
    title: 'A new key each time, loopback',
    systems: [...manyKeys, 'herdlock-workerd', 'floor', 'floor-alarm'],
    seconds: 1.5,
    run: alone(1, 'new'),
  },
  {
    name: 'new-keys',
    title: '64 callers of one client, a new key each time, loopback',
    systems: [...manyKeys, 'herdlock-workerd'],
    seconds: 3,
    run: newKeys(64),
  },
  {
    name: 'parallel',
    title: '1,000 keys in parallel from one client, loopback',
    systems: manyKeys,
    seconds: 4,
    run: parallel(1000),
  },
  { name: 'held-10k', title: '10,000 leases through a kill', systems: ['herdlock'], run: heldLeases(10_000) },
  {
    name: 'held-100k',
    title: '100,000 leases through a kill',
    systems: ['herdlock'],
    run: heldLeases(100_000),
  },
];
