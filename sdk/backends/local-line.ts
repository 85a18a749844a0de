import { MAX_DURATION_MS } from '../../src/core/limits.ts';
import { isAcquire, type KeyRequest, type LossReason, type Ref } from '../../src/core/messages.ts';
import type { Send } from '../../src/core/turn.ts';
import type { Line, LineReply } from '../../src/leasing/link.ts';

interface Pending {
  resolve(reply: LineReply): void;
  queued(position: number): void;
}

/**
 * A line to rules that run on this host. All news goes through promises, so that in a Worker it reaches
 * the request that owns the line, whichever request stepped the key.
 */
export abstract class LocalLine implements Line {
  readonly longestWaitMs = MAX_DURATION_MS;
  readonly lost: Promise<LossReason>;
  readonly #pending = new Map<Ref | undefined, Pending>();
  #lose!: (reason: LossReason) => void;
  #lastRef = 0;

  constructor() {
    this.lost = new Promise((resolve) => {
      this.#lose = resolve;
    });
  }

  get awaitsReply(): boolean {
    return this.#pending.size > 0;
  }

  /** Hands the request to the rules, whose answers come back through `receive`. */
  protected abstract submit(request: KeyRequest, ref: number): void;

  abstract close(settled: boolean): void;

  send(request: KeyRequest, onQueued?: (position?: number) => void): Promise<LineReply> {
    const ref = ++this.#lastRef;
    return new Promise((resolve) => {
      void new Promise<number>((queued) => this.#pending.set(ref, { resolve, queued })).then(onQueued);
      const isLong = isAcquire(request) && (request.waitMs ?? 0) > this.longestWaitMs;
      this.submit(isLong ? { ...request, waitMs: this.longestWaitMs } : request, ref);
    });
  }

  receive({ ref, message }: Pick<Send, 'ref' | 'message'>): void {
    if (message.status === 'lost') this.#lose(message.reason);
    else if (message.status === 'queued') this.#pending.get(ref)?.queued(message.position);
    else {
      // Each waiter gets a value of its own, as it would over a wire.
      this.#pending.get(ref)?.resolve(message.status === 'done' ? structuredClone(message) : message);
      this.#pending.delete(ref);
    }
  }

  answerAll(reply: LineReply): void {
    for (const { resolve } of this.#pending.values()) resolve(reply);
    this.#pending.clear();
  }
}
