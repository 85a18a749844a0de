import type { Share } from '../../../src/protocol/messages.ts';
import type { Machine } from '../world/machine.ts';

/** A call that may end in a lease. */
export interface Asking {
  who: string;
  machine: Machine;
  shares: (Share & { key: string })[];
  sinceMs: number;
  hasGrace: boolean;
  keepMs?: number;
  /** Whether it takes one lock alone, and so hears of its grant the moment that it is made. */
  isSingle?: boolean;
  /** Whether its client has the machine's one fallback. */
  hasFallback: boolean;
}
