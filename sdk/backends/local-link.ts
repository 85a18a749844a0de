import type { Send } from '../../src/core/moves.ts';
import type { Link, LinkEvents } from '../../src/leasing/connector.ts';
import { MAX_DURATION_MS } from '../../src/protocol/limits.ts';
import type { Failure, KeyRequest, Ref } from '../../src/protocol/messages.ts';

type Delivery = Pick<Send, 'ref' | 'message'>;

/**
 * A link to rules that run in this process. What they say is passed on through a promise, so that it never interrupts
 * a step, and so that in a Worker it runs in the request that owns the link, whichever request stepped the key.
 */
export abstract class LocalLink implements Link {
  readonly longestWaitMs = MAX_DURATION_MS;
  protected readonly events: LinkEvents;
  #unanswered: Ref[] = [];
  #inbox: Delivery[] = [];
  #wake!: () => void;

  constructor(events: LinkEvents) {
    this.events = events;
    this.#listen();
  }

  get awaitsReply(): boolean {
    return this.#unanswered.length > 0;
  }

  abstract close(isSettled: boolean): void;

  /** Hands the request to the rules, whose answers come back through `receive`. */
  protected abstract submit(request: KeyRequest, ref: number): void;

  send(ref: number, request: KeyRequest): void {
    this.#unanswered.push(ref);
    this.submit(request, ref);
  }

  receive({ ref, message }: Delivery): void {
    if (message.status !== 'queued') this.#unanswered = this.#unanswered.filter((each) => each !== ref);
    // Each waiter gets a value of its own, as it would over a wire.
    this.#inbox.push({ ref, message: message.status === 'done' ? structuredClone(message) : message });
    this.#wake();
  }

  answerAll(message: Failure): void {
    for (const ref of this.#unanswered) this.receive({ ref, message });
  }

  #listen(): void {
    void new Promise<void>((resolve) => {
      this.#wake = resolve;
    }).then(() => {
      const inbox = this.#inbox;
      this.#inbox = [];
      this.#listen();
      for (const { ref, message } of inbox) this.events.onMessage(message, ref);
    });
  }
}
