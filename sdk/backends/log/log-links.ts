import { Deadlines } from '../../../src/core/deadlines.ts';
import type { Send } from '../../../src/core/moves.ts';
import type { Failure } from '../../../src/protocol/messages.ts';
import type { LogLink } from './log-link.ts';
import type { Replica } from './replica.ts';

/** One client's links to one key, and the deadlines of those that wait. */
export class LogLinks {
  readonly #bySocket = new Map<string | null, LogLink>();
  readonly #waits = new Deadlines<LogLink>();

  get isEmpty(): boolean {
    return this.#bySocket.size === 0;
  }

  /** When the first wait runs out, on the store's clock. It is absent if nobody waits. */
  get firstDeadlineMs(): number | undefined {
    return this.#waits.first?.atMs;
  }

  add(link: LogLink): void {
    this.#bySocket.set(link.socket, link);
  }

  delete(link: LogLink): void {
    this.#bySocket.delete(link.socket);
    this.#waits.delete(link);
  }

  /** Passes a message on, if it is for one of these links. The key said it after `afterMs`, on the client's clock. */
  deliver(send: Send, replica: Replica, afterMs = -Infinity): void {
    const link = this.#bySocket.get(send.socket);
    if (!link) return;
    if (send.message.status === 'locked') link.grantedAfterMs ??= afterMs;
    link.receive(send);
    this.#timeWait(link, replica);
  }

  catchUp(replica: Replica): void {
    for (const link of [...this.#bySocket.values()]) {
      link.catchUp(replica);
      this.#timeWait(link, replica);
    }
  }

  /** Answers every wait. A call that goes on sends its acquire again, and so keeps its place. */
  failWaits(message: Failure): void {
    for (let wait = this.#waits.first; wait; wait = this.#waits.first) {
      this.#waits.delete(wait.item);
      wait.item.receive({ ref: wait.item.waitRef, message });
    }
  }

  #timeWait(link: LogLink, { state }: Replica): void {
    const waiter = link.waitRef === undefined ? undefined : state.findWaiter(link.id);
    if (waiter) this.#waits.set(link, waiter.deadlineMs);
    else this.#waits.delete(link);
  }
}
