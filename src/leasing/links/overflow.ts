import type { PendingAcquire } from '../requests/pending-acquire.ts';
import { backOffMs, type Runtime } from '../runtime.ts';

const POLL_MS = 1000;

/**
 * The calls that would wait on a key, but for which the client's budget has no connection. They wait here in order.
 * The first is woken when one of its key's connections has room. It also tries the key about once a second, so that
 * a key that comes free is never stuck behind other keys.
 */
export class Overflow {
  readonly #runtime: Runtime;
  readonly #waiting = new Set<PendingAcquire>();
  /** The first of those that wait, while it is trying the key or looking for a connection. */
  #awake: PendingAcquire | undefined;
  #pollAtMs = 0;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /** Whether others are ahead of this call. */
  isAhead(request: PendingAcquire): boolean {
    return this.#waiting.size > 0 && request !== this.#awake;
  }

  add(request: PendingAcquire): void {
    if (this.#waiting.size === 0) this.#planPoll();
    this.#waiting.add(request);
    if (request === this.#awake) this.#awake = undefined;
  }

  /** The call has a connection now, or is over. */
  delete(request: PendingAcquire): void {
    if (!this.#waiting.delete(request) || request !== this.#awake) return;
    this.#awake = undefined;
    this.wakeFirst();
  }

  wakeFirst(): void {
    this.#takeFirst()?.dispatch();
  }

  pollIfDue(): void {
    if (this.#waiting.size === 0 || this.#runtime.clock.nowMs() < this.#pollAtMs) return;
    this.#planPoll();
    this.#takeFirst()?.poll();
  }

  #takeFirst(): PendingAcquire | undefined {
    if (this.#awake) return undefined;
    [this.#awake] = this.#waiting;
    return this.#awake;
  }

  #planPoll(): void {
    this.#pollAtMs = this.#runtime.clock.nowMs() + backOffMs(this.#runtime, 0, POLL_MS, POLL_MS);
  }
}
