import { redisSystems } from '../systems/redis.ts';
import { herd } from './herd.ts';
import { alone, contended, parallel } from './loops.ts';
import { acrossProcesses, killedHolder } from './processes.ts';
import type { Workload } from './workload.ts';

const locks = ['herdlock', 'redis-semaphore', 'redlock', 'etcd', 'poolcounterd'];
const withFsync = ['herdlock', ...redisSystems.map(({ name }) => name), 'etcd', 'poolcounterd'];
const manyKeys = [...locks, 'redlock-fsync', 'floor'];
const delayMs = 20;

// Those that touch many keys come last, so that the alarms which they leave disturb no others.
export const workloads: readonly Workload[] = [
  {
    name: 'contended-20ms',
    title: '32 contenders on one key, 20 ms away',
    systems: withFsync,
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
    systems: [...withFsync, 'floor'],
    seconds: 1.5,
    run: alone(1, 'same'),
  },
  {
    name: 'alone-20ms',
    title: 'One client, 20 ms away',
    systems: [...locks, 'floor'],
    delayMs,
    seconds: 1,
    run: alone(1, 'same'),
  },
  {
    name: 'semaphore-20ms',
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
    name: 'crash',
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
    title: '32 contenders on one key, in one process',
    systems: ['herdlock-memory', 'async-mutex'],
    seconds: 0.3,
    run: contended(32, 1, 'turn'),
  },
  {
    name: 'herd',
    title: 'A herd of 1,000 on one computation, loopback',
    systems: ['herdlock', 'poolcounterd', 'floor'],
    run: herd(1000),
  },
  {
    name: 'new-key-20ms',
    title: 'A new key each time, 20 ms away',
    systems: [...locks, 'floor'],
    delayMs,
    seconds: 1,
    run: alone(1, 'new'),
  },
  {
    name: 'eight-new-keys-20ms',
    title: 'Eight new keys at once, 20 ms away',
    systems: ['herdlock', 'redlock', 'redlock-fsync', 'etcd'],
    delayMs,
    seconds: 1,
    run: alone(8, 'new'),
  },
  {
    name: 'new-key',
    title: 'A new key each time, loopback',
    systems: manyKeys,
    seconds: 0.6,
    run: alone(1, 'new'),
  },
  {
    name: 'parallel',
    title: '1,000 keys in parallel from one client, loopback',
    systems: manyKeys,
    seconds: 6,
    run: parallel(1000),
  },
];
