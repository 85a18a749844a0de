/** What a heap orders. Only the heap may change `atMs` and `index`, which is -1 while it is in none. */
export interface Timed {
  atMs: number;
  index: number;
}

/** A binary min-heap by time, in which any entry can be moved or removed in O(log n). */
export class Heap<T extends Timed> {
  readonly #entries: T[] = [];

  get first(): T | undefined {
    return this.#entries[0];
  }

  set(entry: T, atMs: number): void {
    if (entry.index < 0) entry.index = this.#entries.push(entry) - 1;
    entry.atMs = atMs;
    this.#sift(entry);
  }

  delete(entry: T): void {
    const { index } = entry;
    if (index < 0) return;
    entry.index = -1;
    const last = this.#entries.pop() as T;
    if (last === entry) return;
    last.index = index;
    this.#entries[index] = last;
    this.#sift(last);
  }

  #sift(entry: T): void {
    for (;;) {
      const parent = entry.index > 0 ? this.#entries[(entry.index - 1) >> 1] : undefined;
      const left = this.#entries[2 * entry.index + 1];
      const right = this.#entries[2 * entry.index + 2];
      const child = left && right && right.atMs < left.atMs ? right : left;
      if (parent && parent.atMs > entry.atMs) this.#swap(entry, parent);
      else if (child && child.atMs < entry.atMs) this.#swap(entry, child);
      else return;
    }
  }

  #swap(a: T, b: T): void {
    [a.index, b.index] = [b.index, a.index];
    this.#entries[a.index] = a;
    this.#entries[b.index] = b;
  }
}
