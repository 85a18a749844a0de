export interface Event {
  atMs: number;
  /** Cleared to cancel it. */
  run: (() => void) | undefined;
}

/** Events by time. Those of one instant keep the order in which they were added. */
export class Agenda {
  /** The events of each second, with the next one last: most are added close to the present. */
  readonly #seconds: (Event[] | undefined)[] = [];
  #first = 0;

  add(event: Event): void {
    const second = Math.floor(event.atMs / 1000);
    this.#first = Math.min(this.#first, second);
    this.#seconds[second] ??= [];
    const events = this.#seconds[second];
    let [low, high] = [0, events.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((events[middle] as Event).atMs > event.atMs) low = middle + 1;
      else high = middle;
    }
    events.splice(low, 0, event);
  }

  /** Takes the next event that is not cancelled, if it comes by then. */
  take(byMs: number): Event | undefined {
    while (this.#first * 1000 <= byMs) {
      const events = this.#seconds[this.#first];
      const event = events?.at(-1);
      if (!event) this.#first++;
      else if (event.atMs > byMs) break;
      else if (events?.pop()?.run) return event;
    }
    return undefined;
  }
}
