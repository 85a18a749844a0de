import { EndedIds, type EndReason } from '../../../src/core/ended-ids.ts';

export type RecentEnd = [id: string, reason: EndReason];

/** Each is in every snapshot, so a log remembers fewer than the service does. */
const REMEMBERED = 128;

/** The ids that ended lately, in a form that a snapshot holds exactly. */
export class RecentEnds extends EndedIds {
  readonly #reasons: Map<string, EndReason>;
  /** The ids of earlier entries, oldest first, and those of the entry that is being played. */
  readonly #earlier: string[];
  readonly #ofThisEntry: string[] = [];

  constructor(saved: RecentEnd[] = []) {
    super();
    this.#reasons = new Map(saved);
    this.#earlier = [...this.#reasons.keys()];
  }

  override get(id: string): EndReason | undefined {
    return this.#reasons.get(id);
  }

  override add(id: string, reason: EndReason): void {
    if (!this.#reasons.has(id)) this.#ofThisEntry.push(id);
    this.#reasons.set(id, reason);
  }

  /** Equal deadlines pass in an order that depends on a replica's past. Sorting makes all forget the same ids. */
  endEntry(): void {
    if (this.#ofThisEntry.length > 1) this.#ofThisEntry.sort();
    for (const id of this.#ofThisEntry.splice(0)) this.#earlier.push(id);
    while (this.#earlier.length > REMEMBERED) this.#reasons.delete(this.#earlier.shift() as string);
  }

  save(): RecentEnd[] {
    return this.#earlier.map((id) => [id, this.#reasons.get(id) as EndReason]);
  }
}
