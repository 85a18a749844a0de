export { type RedisOptions, redis } from './backends/store/redis/redis.ts';
