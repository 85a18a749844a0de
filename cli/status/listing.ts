import type { UnreadableLog } from '../../sdk/backends/log/list.ts';
import type { BusyKeys } from '../../src/server/board/busy-key.ts';

export interface Listing extends Omit<BusyKeys, 'status'> {
  /** How many busy keys a database knows only by their hash. */
  unnamed?: number;
  /** The logs in a database that may be those of busy keys, and that are damaged or in a newer format. */
  unreadable?: UnreadableLog[];
}

export interface Filter {
  /** The client's prefix, which is left out of the names. */
  prefix: string;
  /** What a name must start with, after that. */
  start: string;
  owner: string | undefined;
}
