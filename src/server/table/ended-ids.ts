import type { EndReason } from '../../core/ended-ids.ts';

/** A generation is full at this many characters, which is about 100,000 ids with short keys. */
const GENERATION_SIZE = 8_000_000;
/** What an entry counts for besides its text. */
const ENTRY_SIZE = 32;

/** The ids that ended lately on any key. A key's own list would go with its state, as soon as it is idle. */
export class TableEndedIds {
  #newer = new Map<string, EndReason>();
  #older = new Map<string, EndReason>();
  #size = 0;

  // An id has no space in it, so no two pairs share a name.
  get(key: string, id: string): EndReason | undefined {
    const name = `${id} ${key}`;
    return this.#newer.get(name) ?? this.#older.get(name);
  }

  add(key: string, id: string, reason: EndReason): void {
    if (this.#size >= GENERATION_SIZE) [this.#older, this.#newer, this.#size] = [this.#newer, new Map(), 0];
    this.#newer.set(`${id} ${key}`, reason);
    this.#size += ENTRY_SIZE + id.length + key.length;
  }

  clear(): void {
    this.#newer.clear();
    this.#older.clear();
  }
}
