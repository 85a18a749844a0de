import type { Reply } from '../../protocol/messages.ts';
import { type BusyKey, type BusyKeys, hasOwner } from './busy-key.ts';

/**
 * Narrows the board's list to the keys that an owner holds or waits for. The board names only one holder of each key,
 * so the keys that may have other owners are asked. `statusOf` never rejects.
 */
export async function keysOfOwner(
  { keys, full }: BusyKeys,
  owner: string,
  statusOf: (key: string) => Promise<Reply>,
): Promise<BusyKeys> {
  /** Returns nothing if the key does not answer, or has more waiters than its status shows. */
  async function isMatch(busy: BusyKey): Promise<boolean | undefined> {
    if (hasOwner([busy], owner)) return true;
    if (busy.holding <= 1 && busy.waiting === 0) return false;
    const reply = busy.stale ? undefined : await statusOf(busy.key);
    if (reply?.status !== 'ok') return undefined;
    if (hasOwner([...reply.holders, ...reply.waiters], owner)) return true;
    return reply.waiting > reply.waiters.length ? undefined : false;
  }
  const matches = await Promise.all(keys.map(isMatch));
  return {
    status: 'ok',
    keys: keys.filter((_, index) => matches[index]),
    full: full || matches.includes(undefined),
  };
}
