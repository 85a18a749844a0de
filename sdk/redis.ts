export { type RedisOptions, redis } from './backends/log/redis/redis.ts';
