/** Keeps the books of a key's `once` from what its object was told and what it durably answered. */
import type { AcquireRequest, Message } from '../../../src/protocol/messages.ts';
import type { Timeline } from '../world/timeline.ts';
import type { Replies, Turn } from './turn.ts';

const DEFAULT_RETAIN_MS = 86_400_000;

export class OnceBook {
  /** Every value that the key has ever stored, as JSON. */
  readonly stored = new Set<string | undefined>();
  readonly #timeline: Timeline;
  readonly #violate: (check: string, detail: string) => void;
  #latest: AcquireRequest | undefined;
  #success: { request: AcquireRequest; value: string | undefined; untilMs: number } | undefined;

  constructor(timeline: Timeline, violate: (check: string, detail: string) => void) {
    this.#timeline = timeline;
    this.#violate = violate;
  }

  /** To be called before the turn's waiters are served. `isHeld` says whether an id still has its lease. */
  record({ input, nowMs }: Turn, replies: Replies, isHeld: (id: string) => boolean): void {
    if (this.#success && this.#success.untilMs <= nowMs) this.#forget();
    if (input.type !== 'request') return;
    const { request } = input;
    const reply = replies.get(input.from)?.message;
    if (request.op === 'forget' && this.#success) this.#forget();
    if (request.op !== 'release' || !request.done || reply?.status !== 'released') return;
    if (this.#success && this.#success.request.id !== request.id)
      this.#violate('one success', `${request.id} succeeded after ${this.#success.request.id}`);
    if (this.#success || !this.#latest) return;
    if (this.#latest.id !== request.id)
      this.#violate('one success', `${request.id} succeeded after ${this.#latest.id} had taken the key`);
    this.#timeline.count(`once: stored${isHeld(request.id) ? '' : ' after its lease'}`);
    const value = JSON.stringify(request.value);
    const untilMs = nowMs + (this.#latest.retainMs ?? DEFAULT_RETAIN_MS);
    this.#success = { request: this.#latest, value, untilMs };
    this.stored.add(value);
  }

  granted(request: AcquireRequest): void {
    if (this.#success)
      this.#violate('one success', `${request.id} may run after ${this.#success.request.id} succeeded`);
    this.#latest = request;
  }

  /** A caller was told `done` or `mismatch`. */
  answered({ id, fingerprint }: AcquireRequest, message: Message): void {
    const success = this.#success;
    if (message.status === 'done') {
      if (
        !success ||
        success.value !== JSON.stringify(message.value) ||
        success.request.fingerprint !== fingerprint
      )
        this.#violate('only what was stored', `${id} was told ${JSON.stringify(message.value)}`);
    } else if (!this.#latest) this.#violate('only what was stored', `${id} got a mismatch with nothing`);
  }

  #forget(): void {
    this.#timeline.count('once: forgotten');
    this.#success = undefined;
    this.#latest = undefined;
  }
}
