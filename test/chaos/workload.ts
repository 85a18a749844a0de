import { now } from './clock.ts';
import type { Dice } from './dice.ts';

export const TTL_MS = 1000;
export const TIMEOUT_MS = 1000;
const KEEP_MS = 1000;
/** How often the clients move on to a new key for `once`. */
const TICK_MS = 200;

export const CLIENTS = [
  { transport: 'auto' },
  { transport: 'websocket' },
  { transport: 'http' },
  { transport: 'auto', graceMs: 100 },
] as const;

const ACCOUNTS = ['account:a', 'account:b', 'account:c'];
/** The keys that guard a cell of the store. */
export const STORED_KEYS = ['counter', 'tally', 'document', ...ACCOUNTS];
export const KEYS = [...STORED_KEYS, 'slots', 'page', 'leader'];

export const JOBS = [
  'mutex',
  'semaphore',
  'reader',
  'writer',
  'transfer',
  'singleflight',
  'leader',
  'keeper',
  'visitor',
  'once',
] as const;
export type Job = (typeof JOBS)[number];

export interface Claim {
  key: string;
  limit?: number;
  weight?: number;
  shared?: boolean;
}

export interface Plan {
  claims: Claim[];
  /** What to add to the cell of each claim. Without it the job only holds its lease. */
  amounts?: number[];
  waitMs: number;
  ttlMs: number;
  holdMs: number;
  keepMs?: number;
  /** The work throws at its end. */
  throws?: boolean;
}

export function planFor(job: Job, { between, pick, shuffle }: Dice): Plan {
  // A few holds outlast the TTL, and so depend on renewals.
  const holdMs = between(1, 100) === 1 ? 1.2 * TTL_MS : between(0, 30);
  const usual = { waitMs: pick([0, 200, 1000, 3000]), ttlMs: TTL_MS, holdMs };
  switch (job) {
    case 'mutex':
      return { ...usual, claims: [{ key: 'counter' }], amounts: [1] };
    case 'keeper':
      return {
        ...usual,
        claims: [{ key: 'tally' }],
        amounts: [1],
        holdMs: holdMs > 30 ? holdMs : 0,
        keepMs: KEEP_MS,
      };
    case 'visitor':
      return { ...usual, claims: [{ key: 'tally' }], amounts: [1] };
    case 'semaphore':
      return { ...usual, claims: [{ key: 'slots', limit: 3, weight: between(1, 2) }], holdMs: holdMs + 50 };
    case 'reader':
      return { ...usual, claims: [{ key: 'document', shared: true }] };
    case 'writer':
      return { ...usual, claims: [{ key: 'document' }], amounts: [1] };
    case 'transfer': {
      const amount = between(1, 100);
      const claims = shuffle(ACCOUNTS.map((key) => ({ key }))).slice(0, 2);
      return { ...usual, claims, amounts: [-amount, amount] };
    }
    case 'singleflight':
      return { ...usual, claims: [{ key: 'page' }], holdMs: holdMs + 50 };
    case 'once': {
      // Most calls meet on the newest key. The others go back, some to before the last restart.
      const tick = Math.floor(now() / TICK_MS) - pick([0, 0, 0, between(1, 10), between(10, 50)]);
      return {
        ...usual,
        claims: [{ key: `once:${tick}` }],
        holdMs: holdMs + 50,
        throws: between(1, 3) === 1,
      };
    }
    case 'leader':
      // Long enough to outlive a restart: a service that forgot the lease would end it early, or elect a second leader.
      return { claims: [{ key: 'leader' }], waitMs: 0, ttlMs: 6000, holdMs: between(2000, 4000) };
  }
}
