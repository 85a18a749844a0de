/**
 * At its start, workerd opens every object whose alarm is overdue, all at once. If they are more than the limit on
 * open files allows, it exits before any has run, and would do so at every start. So when a folder has that many,
 * `serve` drops workerd's schedule of alarms, and each object sets its own again when it is first opened.
 *
 * No lease depends on that: a key settles its deadlines on every event, and no waiter outlives a restart.
 */

/** This file is in the keys' folder from before the schedule is dropped until every object has been opened. */
export const DROPPED_ALARMS_FILE = 'alarms-dropped';

export class DroppedAlarms {
  #opened: Set<string> | undefined;

  constructor(wereDropped: boolean) {
    if (wereDropped) this.#opened = new Set();
  }

  get areMissing(): boolean {
    return this.#opened !== undefined;
  }

  /** Returns whether this object may believe in an alarm that will never come. That is so only once for each. */
  noteOpened(id: string): boolean {
    if (!this.#opened || this.#opened.has(id)) return false;
    this.#opened.add(id);
    return true;
  }

  noteAllOpened(): void {
    this.#opened = undefined;
  }
}
