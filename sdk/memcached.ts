export { type MemcachedOptions, memcached } from './backends/log/memcached/memcached.ts';
