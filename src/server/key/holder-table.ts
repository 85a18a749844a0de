import type { Holder, StoredKey } from '../../core/key-state.ts';
import type { Change } from '../../core/moves.ts';
import type { Records } from '../../core/records.ts';

/** The part of a Durable Object's synchronous storage that the table uses. */
export interface SlotRows {
  list(): Iterable<[string, unknown]>;
  put(name: string, row: unknown): void;
  /** Undoes the writes of `work` if it throws. */
  transaction(work: () => void): void;
}

const FORMAT = 1;
/** Only a row with records has this format, so a release that knows none can still open every other key. */
const FORMAT_WITH_RECORDS = 2;

/**
 * Every row stands alone, with the format and the key's last fence, so that one write is enough for a
 * grant, for a release, and for a release together with the grant that it causes.
 */
interface SlotRow {
  format: number;
  /** Rises with each write. SQLite may skip a write that changes nothing, and that would prove nothing. */
  serial: number;
  lastFence: number;
  usedAtMs: number;
  holder: Holder | null;
  /** The key's records are those of the row with the highest serial, so they cost no write of their own. */
  records?: Records;
}

/** A key's holders, one to a numbered slot. A freed slot is overwritten, never deleted. */
export class HolderTable {
  readonly stored: Omit<StoredKey, 'waiters'>;
  readonly #rows: SlotRows;
  readonly #slotById = new Map<string, string>();
  readonly #freeSlots: string[] = [];
  #serial = 0;

  constructor(rows: SlotRows) {
    this.#rows = rows;
    const holders: Holder[] = [];
    this.stored = { lastFence: 0, usedAtMs: 0, holders };
    for (const [slot, row] of rows.list() as Iterable<[string, SlotRow]>) {
      if (row.format !== FORMAT && row.format !== FORMAT_WITH_RECORDS) throw new UnknownFormat(row.format);
      this.stored.lastFence = Math.max(this.stored.lastFence, row.lastFence);
      this.stored.usedAtMs = Math.max(this.stored.usedAtMs, row.usedAtMs);
      if (row.serial > this.#serial) this.stored.records = row.records;
      this.#serial = Math.max(this.#serial, row.serial);
      if (row.holder) {
        holders.push(row.holder);
        this.#slotById.set(row.holder.id, slot);
      } else this.#freeSlots.push(slot);
    }
  }

  get isEmpty(): boolean {
    return this.#slotCount === 0;
  }

  get #slotCount(): number {
    return this.#slotById.size + this.#freeSlots.length;
  }

  /** If it throws, this table no longer matches the storage and must be dropped. */
  write(
    changes: Change<Holder>[],
    { lastFence, usedAtMs, records }: Pick<StoredKey, 'lastFence' | 'usedAtMs' | 'records'>,
    recordsChanged = false,
  ): void {
    const dirty = new Map<string, Holder | null>();
    for (const { kind, item } of changes) {
      // The slot freed last is taken first, which makes a hand-over one write.
      const slot = this.#slotById.get(item.id) ?? this.#freeSlots.pop() ?? `slot:${this.#slotCount}`;
      dirty.set(slot, kind === 'put' ? item : null);
      if (kind === 'put') this.#slotById.set(item.id, slot);
      else {
        this.#slotById.delete(item.id);
        this.#freeSlots.push(slot);
      }
    }
    if (recordsChanged && dirty.size === 0) {
      if (this.#freeSlots.length === 0) this.#freeSlots.push(`slot:${this.#slotCount}`);
      dirty.set(this.#freeSlots.at(-1) as string, null);
    }
    const lastSerial = this.#serial + dirty.size;
    const putAll = () => {
      for (const [slot, holder] of dirty) {
        const row: SlotRow = { format: FORMAT, serial: ++this.#serial, lastFence, usedAtMs, holder };
        const hasRecords = records && row.serial === lastSerial;
        this.#rows.put(slot, hasRecords ? { ...row, format: FORMAT_WITH_RECORDS, records } : row);
      }
    };
    if (dirty.size > 1) this.#rows.transaction(putAll);
    else putAll();
  }
}

export class UnknownFormat extends Error {
  constructor(format: unknown) {
    super(
      `This key is stored in format ${format}, and this Herdlock reads up to format ${FORMAT_WITH_RECORDS}. Deploy the newer release.`,
    );
  }
}
