import { databaseSystems } from './databases.ts';
import { etcd } from './etcd.ts';
import { floorSystems } from './floor.ts';
import { herdlockSystems } from './herdlock.ts';
import { limiterSystems } from './limiters.ts';
import { asyncMutex, properLockfile } from './local.ts';
import { poolcounterd } from './poolcounterd.ts';
import { redisSystems } from './redis.ts';
import type { System } from './system.ts';

export const systems: readonly System[] = [
  ...herdlockSystems,
  ...redisSystems,
  ...databaseSystems,
  ...limiterSystems,
  etcd,
  poolcounterd,
  ...floorSystems,
  properLockfile,
  asyncMutex,
];

export function systemNamed(name: string): System {
  const system = systems.find((candidate) => candidate.name === name);
  if (!system) throw new Error(`There is no system "${name}".`);
  return system;
}
