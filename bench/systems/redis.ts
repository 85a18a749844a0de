import { Redlock } from '@sesamecare-oss/redlock';
import { Redis } from 'ioredis';
import { Mutex, Semaphore } from 'redis-semaphore';
import { type Client, type Endpoint, keyByKey, POLL_MS, type System, TTL_MS, WAIT_MS } from './system.ts';

export async function connectRedis({ host, port }: Endpoint): Promise<Redis> {
  const redis = new Redis({ host, port, lazyConnect: true, retryStrategy: null });
  await redis.connect();
  return redis;
}

function redisSemaphore(redis: Redis, ttlMs: number): Client['acquire'] {
  const options = { lockTimeout: ttlMs, acquireTimeout: WAIT_MS, retryInterval: POLL_MS };
  return keyByKey(async (key, limit) => {
    const lock = limit === 1 ? new Mutex(redis, key, options) : new Semaphore(redis, key, limit, options);
    await lock.acquire();
    return () => lock.release();
  });
}

function redlock(redis: Redis, ttlMs: number): Client['acquire'] {
  const locks = new Redlock([redis], {
    retryCount: WAIT_MS / POLL_MS,
    retryDelay: POLL_MS,
    retryJitter: POLL_MS,
  });
  return async (keys) => {
    const lock = await locks.acquire([...keys], ttlMs);
    return () => locks.release(lock, { retryCount: 0 });
  };
}

export const redisSystems = Object.entries({ 'redis-semaphore': redisSemaphore, redlock }).flatMap(
  ([name, lock]) => {
    const connect: System['connect'] = async (endpoint, { ttlMs = TTL_MS }) => {
      const redis = await connectRedis(endpoint);
      return { acquire: lock(redis, ttlMs), close: () => redis.disconnect() };
    };
    return [
      { name, server: 'redis', connect },
      { name: `${name}-fsync`, server: 'redis-fsync', connect },
    ] satisfies System[];
  },
);
