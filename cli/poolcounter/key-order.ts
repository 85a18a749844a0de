import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Locks } from '../../sdk/index.ts';
import { hasCode } from '../../src/protocol/lock-error.ts';

/** How long a step may hold up its key before the service is asked whether it is still there. */
const PATIENCE_MS = 500;
/** With the service marked down, a step that takes this long is not one that the fallback answers. */
const PATIENCE_WHEN_DOWN_MS = 50;
const RECHECK_MS = 100;

/** The unfinished steps of one key. */
interface Line {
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
  readonly #lines = new Map<string, Line>();

  constructor(locks: Locks) {
    this.#locks = locks;
  }

  /** Runs `step`, which must not reject, once `after` is over and it has its turn on all of `keys`. */
  add(keys: string[], after: Promise<unknown>, step: () => void | Promise<void>): Promise<void> {
    const lines = keys.map((key) => this.#join(key));
    const over = Promise.all([after, ...lines.map((line) => line.clear)]).then(async () => {
      await step();
      for (const line of lines) if (--line.unfinished === 0) this.#lines.delete(line.key);
    });
    for (const line of lines) line.clear = line.clear.then(() => this.#holdUp(line, over));
    return over;
  }

  #join(key: string): Line {
    const line = this.#lines.get(key) ?? { key, unfinished: 0, clear: Promise.resolve(), state: 'trusted' };
    line.unfinished++;
    this.#lines.set(key, line);
    return line;
  }

  async #holdUp(line: Line, over: Promise<void>): Promise<void> {
    // One turn of the event loop lets the step do its part on the fallback.
    if (line.state === 'silent') return nextTurn();
    const timer = setTimeout(() => this.#doubt(line), this.#isDown ? PATIENCE_WHEN_DOWN_MS : PATIENCE_MS);
    await new Promise<void>((resolve) => {
      line.onSilent = resolve;
      void over.then(resolve);
    });
    clearTimeout(timer);
  }

  async #doubt(line: Line): Promise<void> {
    if (line.state !== 'trusted') return;
    line.state = 'doubted';
    while (line.unfinished > 0 && (this.#isDown || !(await this.#answers(line.key)))) {
      line.state = 'silent';
      line.onSilent?.();
      await sleep(RECHECK_MS);
    }
    line.state = 'trusted';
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
