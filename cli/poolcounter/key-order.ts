/**
 * Makes commands take effect on each key in the order in which they arrived, on whichever connection.
 * A step waits only for steps that were added before it, so steps cannot deadlock.
 */
export class KeyOrder {
  readonly #lastStep = new Map<string, Promise<void>>();

  /** Runs `step`, which must not reject, once `after` and the earlier steps on all of `keys` are over. */
  add(keys: string[], after: Promise<unknown>, step: () => void | Promise<void>): Promise<void> {
    const over = Promise.all([after, ...keys.map((key) => this.#lastStep.get(key))]).then(async () => {
      await step();
      for (const key of keys) if (this.#lastStep.get(key) === over) this.#lastStep.delete(key);
    });
    for (const key of keys) this.#lastStep.set(key, over);
    return over;
  }
}
