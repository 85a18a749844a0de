import { checkShare, key, shareFields } from './fields.ts';
import { LockError } from './lock-error.ts';
import type { Share } from './messages.ts';
import { type Field, isRecord, list, record } from './schema.ts';
import { compareBytes, quote } from './text.ts';

export interface KeyShare extends Share {
  key: string;
}

const keyShare = record({ key, ...shareFields });

/** The keys of an acquire-all. Each is a key, or a key with a share of its own. */
export function keyList(max: number): Field<(string | KeyShare)[]> {
  const entry: Field<string | KeyShare> = {
    shape: ['or', key, keyShare],
    read(input, name) {
      return (isRecord(input) ? keyShare : key).read(input, name);
    },
  };
  return list(entry, max, 'keys');
}

/**
 * Each key once, with its share settled, in the one order that every caller takes keys in.
 * That common order is what rules out deadlock.
 */
export function orderKeys(entries: (string | KeyShare)[], call: Share): KeyShare[] {
  const byKey = new Map<string, KeyShare>();
  for (const entry of entries) {
    const own = typeof entry === 'string' ? { key: entry } : entry;
    const inherited = own.shared ? {} : call;
    const shared = own.shared ?? (own.limit === undefined && call.shared === true);
    const { limit = inherited.limit, weight = inherited.weight ?? 1 } = own;
    checkShare({ limit, weight, shared });

    const settled: KeyShare = shared ? { key: own.key, shared } : { key: own.key, limit: limit ?? 1, weight };
    const twin = byKey.get(own.key);
    if (twin && (twin.limit !== settled.limit || twin.weight !== settled.weight)) {
      throw new LockError(
        'invalid',
        `keys has ${quote(own.key)} twice, with different options. Give it once.`,
      );
    }
    byKey.set(own.key, settled);
  }
  return [...byKey.values()].sort((a, b) => compareBytes(a.key, b.key));
}
