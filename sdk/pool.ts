export type { Loan } from './extras/pool/loan.ts';
export type { PoolOptions } from './extras/pool/options.ts';
export { createPool, type Pool, type PoolStats } from './extras/pool/pool.ts';
