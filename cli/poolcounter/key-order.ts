import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Locks } from '../../sdk/index.ts';
import { hasCode } from '../../src/protocol/lock-error.ts';

/** How long a step may hold up its key before the service is asked whether it is still there. */
const PATIENCE_MS = 500;
/** With the service marked down, a step that takes this long is not one that the fallback answers. */
const PATIENCE_WHEN_DOWN_MS = 50;
const RECHECK_MS = 100;

/** The unfinished steps of one key. */
interface StepQueue {
  readonly key: string;
  unfinished: number;
  /** Resolves when a step that is added now may start. */
  clear: Promise<void>;
  state: 'trusted' | 'doubted' | 'silent';
  onSilent?: () => void;
}

/**
 * Makes commands take effect on each key in the order in which they arrived, on whichever connection.
 * A step waits only for steps that were added before it, so steps cannot deadlock.
 *
 * While the service does not answer for a key, its steps start in order but do not wait for each other,
 * or each would add a whole timeout to the stall. A service that is only slow is waited for.
 */
export class KeyOrder {
  readonly #locks: Locks;
  readonly #queues = new Map<string, StepQueue>();

  constructor(locks: Locks) {
    this.#locks = locks;
  }

  /** Runs `step`, which must not reject, once `after` is over and it has its turn on all of `keys`. */
  add(keys: string[], after: Promise<unknown>, step: () => void | Promise<void>): Promise<void> {
    const queues = keys.map((key) => this.#join(key));
    const over = Promise.all([after, ...queues.map((queue) => queue.clear)]).then(async () => {
      await step();
      for (const queue of queues) if (--queue.unfinished === 0) this.#queues.delete(queue.key);
    });
    for (const queue of queues) queue.clear = queue.clear.then(() => this.#holdUp(queue, over));
    return over;
  }

  #join(key: string): StepQueue {
    const queue = this.#queues.get(key) ?? { key, unfinished: 0, clear: Promise.resolve(), state: 'trusted' };
    queue.unfinished++;
    this.#queues.set(key, queue);
    return queue;
  }

  async #holdUp(queue: StepQueue, over: Promise<void>): Promise<void> {
    // One turn of the event loop lets the step do its part on the fallback.
    if (queue.state === 'silent') return nextTurn();
    const timer = setTimeout(() => this.#doubt(queue), this.#isDown ? PATIENCE_WHEN_DOWN_MS : PATIENCE_MS);
    await new Promise<void>((resolve) => {
      queue.onSilent = resolve;
      void over.then(resolve);
    });
    clearTimeout(timer);
  }

  async #doubt(queue: StepQueue): Promise<void> {
    if (queue.state !== 'trusted') return;
    queue.state = 'doubted';
    while (queue.unfinished > 0 && (this.#isDown || !(await this.#answers(queue.key)))) {
      queue.state = 'silent';
      queue.onSilent?.();
      await sleep(RECHECK_MS);
    }
    queue.state = 'trusted';
  }

  get #isDown(): boolean {
    return this.#locks.health.state === 'down';
  }

  #answers(key: string): Promise<boolean> {
    return this.#locks.inspect(key).then(
      () => true,
      (error) => !hasCode(error, 'unavailable'),
    );
  }
}
