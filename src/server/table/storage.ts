import type { Holder } from '../../core/key-state.ts';
import type { Records } from '../../core/records.ts';

/** One holder, under a number that the table chooses. */
export interface HolderRow {
  row: number;
  key: string;
  holder: Holder;
}

/** All that one turn changed. It is written whole or not at all. */
export class Changes {
  /** `null` deletes the row. */
  readonly holders = new Map<number, HolderRow | null>();
  /** By key. `null` deletes them. */
  readonly records = new Map<string, { records: Records; untilMs: number } | null>();
  /** No fence above this has been given out. */
  fenceCeiling: number | undefined;
  /** The keys whose imported holders now have rows of their own. */
  readonly adopted = new Set<string>();
}

/** Where a table of keys is stored. A method that fails throws an error that names the cause, for callers to read. */
export interface TableStorage {
  /** Opens the storage, again after a failure, and returns what it holds. All of that is durable. */
  open(): { fenceCeiling: number; holders: Iterable<HolderRow> };
  recordsOf(key: string): Records | undefined;
  /** Returns up to `most` of the keys that start with `prefix` and have a cap in force. */
  cappedKeys(prefix: string, nowMs: number, most: number): [key: string, records: Records][];
  /** Returns the holders that an earlier release left under a digest of this key. */
  importedHolders(key: string): Holder[] | undefined;
  /** What is written outlives the process, but not yet a power cut. */
  write(changes: Changes): void;
  /** Makes all that is written durable. */
  sync(): void;
  /** Throws if the storage is gone. */
  check(): void;
  /** Deletes up to `most` things whose time is over, and returns whether more may be left. */
  sweep(nowMs: number, most: number): boolean;
}
