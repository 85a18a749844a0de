interface Entry<T> {
  item: T;
  atMs: number;
  index: number;
}

/** A binary min-heap of items by time, in which any item can be moved or removed in O(log n). */
export class Deadlines<T> {
  readonly #heap: Entry<T>[] = [];
  readonly #entries = new Map<T, Entry<T>>();

  get first(): { readonly item: T; readonly atMs: number } | undefined {
    return this.#heap[0];
  }

  set(item: T, atMs: number): void {
    const entry = this.#entries.get(item) ?? { item, atMs, index: this.#heap.length };
    entry.atMs = atMs;
    this.#entries.set(item, entry);
    this.#heap[entry.index] = entry;
    this.#sift(entry);
  }

  delete(item: T): void {
    const entry = this.#entries.get(item);
    if (!entry) return;
    this.#entries.delete(item);
    const last = this.#heap.pop() as Entry<T>;
    if (last === entry) return;
    last.index = entry.index;
    this.#heap[last.index] = last;
    this.#sift(last);
  }

  #sift(entry: Entry<T>): void {
    for (;;) {
      const parent = entry.index > 0 ? this.#heap[(entry.index - 1) >> 1] : undefined;
      const left = this.#heap[2 * entry.index + 1];
      const right = this.#heap[2 * entry.index + 2];
      const child = left && right && right.atMs < left.atMs ? right : left;
      if (parent && parent.atMs > entry.atMs) this.#swap(entry, parent);
      else if (child && child.atMs < entry.atMs) this.#swap(entry, child);
      else return;
    }
  }

  #swap(a: Entry<T>, b: Entry<T>): void {
    [a.index, b.index] = [b.index, a.index];
    this.#heap[a.index] = a;
    this.#heap[b.index] = b;
  }
}
