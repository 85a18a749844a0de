import type { Send } from '../../src/core/turn.ts';
import { Channel, type ChannelReply } from '../../src/leasing/transport.ts';
import { MAX_DURATION_MS } from '../../src/protocol/limits.ts';
import { isAcquire, type KeyRequest, type LossReason, type Ref } from '../../src/protocol/messages.ts';

interface Pending {
  resolve(reply: ChannelReply): void;
  queued?(position: number): void;
}

/**
 * A channel to rules that run on this host. Replies and notices go through promises, so that in a Worker they
 * run in the request that owns the channel, whichever request stepped the key.
 */
export abstract class LocalChannel extends Channel {
  readonly longestWaitMs = MAX_DURATION_MS;
  readonly #pending = new Map<Ref | undefined, Pending>();
  #lose!: (reason: LossReason) => void;
  #lastRef = 0;

  constructor() {
    super();
    void new Promise<LossReason>((resolve) => {
      this.#lose = resolve;
    }).then((reason) => this.notify({ type: 'lost', reason }));
  }

  get awaitsReply(): boolean {
    return this.#pending.size > 0;
  }

  /** Hands the request to the rules, whose answers come back through `receive`. */
  protected abstract submit(request: KeyRequest, ref: number): void;

  send(request: KeyRequest): Promise<ChannelReply> {
    const ref = ++this.#lastRef;
    return new Promise((resolve) => {
      const pending: Pending = { resolve };
      this.#pending.set(ref, pending);
      if (!isAcquire(request)) return this.submit(request, ref);
      void new Promise<number>((queued) => (pending.queued = queued)).then((position) =>
        this.notify({ type: 'queued', position }),
      );
      const isLong = (request.waitMs ?? 0) > this.longestWaitMs;
      this.submit(isLong ? { ...request, waitMs: this.longestWaitMs } : request, ref);
    });
  }

  receive({ ref, message }: Pick<Send, 'ref' | 'message'>): void {
    if (message.status === 'lost') this.#lose(message.reason);
    else if (message.status === 'queued') this.#pending.get(ref)?.queued?.(message.position);
    else if (message.status !== 'recall') {
      // Each waiter gets a value of its own, as it would over a wire.
      this.#pending.get(ref)?.resolve(message.status === 'done' ? structuredClone(message) : message);
      this.#pending.delete(ref);
    }
  }

  answerAll(reply: ChannelReply): void {
    for (const { resolve } of this.#pending.values()) resolve(reply);
    this.#pending.clear();
  }
}
