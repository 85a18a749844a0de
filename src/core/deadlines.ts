import { Heap, type Timed } from './heap.ts';

interface TimedItem<T> extends Timed {
  item: T;
}

/** Items by time, for items that cannot carry their own place in a heap, such as stored data. */
export class Deadlines<T> {
  readonly #heap = new Heap<TimedItem<T>>();
  readonly #entries = new Map<T, TimedItem<T>>();

  get first(): { readonly item: T; readonly atMs: number } | undefined {
    return this.#heap.first;
  }

  set(item: T, atMs: number): void {
    const entry = this.#entries.get(item) ?? { item, atMs, index: -1 };
    this.#entries.set(item, entry);
    this.#heap.set(entry, atMs);
  }

  delete(item: T): void {
    const entry = this.#entries.get(item);
    if (!entry) return;
    this.#entries.delete(item);
    this.#heap.delete(entry);
  }
}
