import { REMEMBERED_IDS } from '../protocol/limits.ts';
import type { LossReason } from '../protocol/messages.ts';

export type EndReason = LossReason | 'released';

/** The ids that ended lately, so that a late or repeated acquire does not become a lease that nobody owns. */
export class EndedIds {
  // Two generations: dropping the older one whole is cheaper than dropping an id each time.
  #newer = new Map<string, EndReason>();
  #older: Map<string, EndReason> | undefined;

  get(id: string): EndReason | undefined {
    return this.#newer.get(id) ?? this.#older?.get(id);
  }

  add(id: string, reason: EndReason): void {
    if (this.#newer.size >= REMEMBERED_IDS) [this.#older, this.#newer] = [this.#newer, new Map()];
    this.#newer.set(id, reason);
  }
}
