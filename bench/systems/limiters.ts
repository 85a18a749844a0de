import Bottleneck from 'bottleneck';
import { RateLimiterQueue, RateLimiterRedis } from 'rate-limiter-flexible';
import { connectRedis } from './redis.ts';
import type { System } from './system.ts';

const acquire = () => Promise.reject(new Error('A rate limiter is no lock.'));

const bottleneck: System = {
  name: 'bottleneck',
  server: 'redis',
  async connect({ host, port }) {
    const connection = new Bottleneck.IORedisConnection({ clientOptions: { host, port } });
    const limiters: Bottleneck[] = [];
    return {
      acquire,
      async throttle(id, { rate, perMs }) {
        const limiter = new Bottleneck({ id, connection, minTime: perMs / rate });
        limiters.push(limiter);
        await limiter.ready();
        return () => limiter.schedule(async () => {});
      },
      async close() {
        await Promise.all(limiters.map((limiter) => limiter.disconnect()));
        await connection.disconnect(true);
      },
    };
  },
};

const flexible: System = {
  name: 'rate-limiter-flexible',
  server: 'redis',
  async connect(endpoint) {
    const storeClient = await connectRedis(endpoint);
    return {
      acquire,
      async throttle(key, { rate, perMs }) {
        const counter = new RateLimiterRedis({ storeClient, points: rate, duration: perMs / 1000 });
        const queue = new RateLimiterQueue(counter);
        return () => queue.removeTokens(1, key);
      },
      close: () => storeClient.disconnect(),
    };
  },
};

export const limiterSystems = [bottleneck, flexible];
