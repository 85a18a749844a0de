export type { Loan } from './pool/loan.ts';
export type { PoolOptions } from './pool/options.ts';
export { createPool, type Pool, type PoolStats } from './pool/pool.ts';
