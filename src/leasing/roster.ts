/** This is a class, since after one burst of long-lived literals V8 puts all later ones straight in its old generation. */
class Place<T> {
  readonly item: T;
  previous: Place<T> | undefined;
  next: Place<T> | undefined;
  isTaken = true;

  constructor(item: T, previous: Place<T> | undefined) {
    this.item = item;
    this.previous = previous;
  }
}

/**
 * Things that come and go with every call, oldest first. It is a linked list, because a `Set` would hash each new
 * object, which takes several times as long.
 */
export class Roster<T> {
  size = 0;
  #first: Place<T> | undefined;
  #last: Place<T> | undefined;

  /** Returns how to remove the item, which may be done more than once, and during an iteration. */
  add(item: T): () => void {
    const place = new Place(item, this.#last);
    if (this.#last) this.#last.next = place;
    else this.#first = place;
    this.#last = place;
    this.size++;
    return () => this.#remove(place);
  }

  /** Visits the items that are there when it starts, less those that are removed before their turn. */
  *[Symbol.iterator](): Generator<T> {
    const places: Place<T>[] = [];
    for (let place = this.#first; place; place = place.next) places.push(place);
    for (const place of places) if (place.isTaken) yield place.item;
  }

  #remove(place: Place<T>): void {
    if (!place.isTaken) return;
    const { previous, next } = place;
    if (previous) previous.next = next;
    else this.#first = next;
    if (next) next.previous = previous;
    else this.#last = previous;
    place.previous = place.next = undefined;
    place.isTaken = false;
    this.size--;
  }
}
