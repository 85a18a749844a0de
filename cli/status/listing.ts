import type { KeyReport } from '../../src/protocol/messages.ts';
import type { BusyKeys } from '../../src/server/board/busy-key.ts';

export interface Listing extends Omit<BusyKeys, 'status'> {
  /** How many busy keys a database knows only by their hash. */
  unnamed?: number;
}

export interface Filter {
  /** The client's prefix, which is left out of the names. */
  prefix: string;
  /** What a name must start with, after that. */
  start: string;
  owner: string | undefined;
}

export function hasOwner(
  { holders, waiters }: Pick<KeyReport, 'holders' | 'waiters'>,
  start: string,
): boolean {
  return [...holders, ...waiters].some(({ owner }) => owner?.startsWith(start));
}
