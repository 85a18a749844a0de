interface Node<T> {
  item: T;
  previous: Node<T> | undefined;
  next: Node<T> | undefined;
}

interface Arrival {
  sinceMs: number;
  headStartMs?: number;
}

/** Only a head start passes anyone, so the order of all others holds even if the clock steps back. */
export function passes({ sinceMs, headStartMs }: Arrival, other: Arrival): boolean {
  return !!headStartMs && sinceMs - headStartMs < other.sinceMs - (other.headStartMs ?? 0);
}

/** A queue in order of arrival, less any head start, that anyone can leave in O(1). */
export class WaitQueue<T extends Arrival & { id: string }> {
  readonly #nodes = new Map<string, Node<T>>();
  #head: Node<T> | undefined;
  #tail: Node<T> | undefined;

  get size(): number {
    return this.#nodes.size;
  }

  get first(): T | undefined {
    return this.#head?.item;
  }

  get(id: string): T | undefined {
    return this.#nodes.get(id)?.item;
  }

  push(item: T): void {
    let previous = this.#tail;
    while (previous && passes(item, previous.item)) previous = previous.previous;
    const node: Node<T> = { item, previous, next: previous ? previous.next : this.#head };
    if (previous) previous.next = node;
    else this.#head = node;
    if (node.next) node.next.previous = node;
    else this.#tail = node;
    this.#nodes.set(item.id, node);
  }

  delete(id: string): void {
    const node = this.#nodes.get(id);
    if (!node) return;
    this.#nodes.delete(id);
    if (node.previous) node.previous.next = node.next;
    else this.#head = node.next;
    if (node.next) node.next.previous = node.previous;
    else this.#tail = node.previous;
  }

  /** Counted from 1. It walks from the back, so it is O(1) for a newcomer. */
  positionOf(id: string): number {
    let position = this.size;
    for (let node = this.#tail; node && node.item.id !== id; node = node.previous) position--;
    return position;
  }

  *[Symbol.iterator](): Generator<T> {
    for (let node = this.#head; node; node = node.next) yield node.item;
  }
}
