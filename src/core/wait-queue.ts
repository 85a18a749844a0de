interface Node<T> {
  item: T;
  previous: Node<T> | undefined;
  next: Node<T> | undefined;
}

/** A first-in, first-out queue that anyone can leave in O(1). */
export class WaitQueue<T extends { id: string }> {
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
    const node: Node<T> = { item, previous: this.#tail, next: undefined };
    if (this.#tail) this.#tail.next = node;
    else this.#head = node;
    this.#tail = node;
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
