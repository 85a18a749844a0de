export interface Event {
  atMs: number;
  /** Cleared to cancel it. */
  run: (() => void) | undefined;
}

const STRETCH_MS = 256;

/** Events by time. Those of one instant keep the order in which they were added. */
export class Agenda {
  /** The next is last. It has every event before `#nearUntilMs`. */
  #near: Event[] = [];
  #nearUntilMs = 0;
  /** The rest, by stretch of time and unsorted, since most are cancelled long before they are due. */
  readonly #far = new Map<number, Event[]>();

  add(event: Event): void {
    if (event.atMs < this.#nearUntilMs) {
      this.#near.splice(this.#near.findLastIndex(({ atMs }) => atMs > event.atMs) + 1, 0, event);
      return;
    }
    const fromMs = event.atMs - (event.atMs % STRETCH_MS);
    if (!this.#far.get(fromMs)?.push(event)) this.#far.set(fromMs, [event]);
  }

  /** Takes the next event that is not cancelled, if it comes by then. */
  take(byMs: number): Event | undefined {
    for (;;) {
      const event = this.#near.at(-1);
      if (event ? event.atMs > byMs : this.#nearUntilMs > byMs) return undefined;
      if (!event) this.#moveOn();
      else if (this.#near.pop()?.run) return event;
    }
  }

  #moveOn(): void {
    const events = this.#far.get(this.#nearUntilMs);
    this.#far.delete(this.#nearUntilMs);
    this.#nearUntilMs += STRETCH_MS;
    if (!events) return;
    this.#near = events
      .filter(({ run }) => run)
      .sort((a, b) => a.atMs - b.atMs)
      .reverse();
  }
}
