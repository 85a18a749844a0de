import { EndedIds, type EndReason } from '../../../src/core/ended-ids.ts';

export type RecentEnd = [id: string, reason: EndReason];

/** Each is in every snapshot, so a log remembers fewer than the service does. */
const REMEMBERED = 128;

/** The ids that ended lately, in a form that a snapshot holds exactly. */
export class RecentEnds extends EndedIds {
  readonly #oldestFirst: Map<string, EndReason>;
  readonly #ofThisEntry = new Map<string, EndReason>();

  constructor(saved: RecentEnd[] = []) {
    super();
    this.#oldestFirst = new Map(saved);
  }

  override get(id: string): EndReason | undefined {
    return this.#ofThisEntry.get(id) ?? this.#oldestFirst.get(id);
  }

  override add(id: string, reason: EndReason): void {
    this.#ofThisEntry.set(id, reason);
  }

  /** Equal deadlines pass in an order that depends on a replica's past. Sorting makes all forget the same ids. */
  endEntry(): void {
    if (this.#ofThisEntry.size === 0) return;
    for (const id of [...this.#ofThisEntry.keys()].sort()) {
      this.#oldestFirst.set(id, this.#ofThisEntry.get(id) as EndReason);
    }
    this.#ofThisEntry.clear();
    for (const id of this.#oldestFirst.keys()) {
      if (this.#oldestFirst.size <= REMEMBERED) break;
      this.#oldestFirst.delete(id);
    }
  }

  save(): RecentEnd[] {
    return [...this.#oldestFirst];
  }
}
