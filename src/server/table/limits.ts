/** What one table of keys takes on. Each bounds its memory. */
export interface TableLimits {
  /** Keys that have a holder, a waiter or a watch. */
  keys: number;
  leases: number;
  /** Links on which something holds, waits or watches. A key's own socket counts as one. */
  links: number;
  linksPerSocket: number;
}

export const TABLE_LIMITS: TableLimits = {
  keys: 500_000,
  leases: 500_000,
  links: 500_000,
  linksPerSocket: 200_000,
};

/** One key's reply may go to 1,000 waiters on one such socket, with a value of 32 KiB for each. */
export const MAX_UNREAD_BYTES_FOR_ALL = 64 * 1_048_576;

/** How much mass work is done in one turn of the event loop, so that requests get their turns between. */
export const SLICE = 1000;
