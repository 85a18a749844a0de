export { type MemcachedOptions, memcached } from './backends/store/memcached/memcached.ts';
