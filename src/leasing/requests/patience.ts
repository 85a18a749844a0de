import type { Failure, KeyRequest } from '../../protocol/messages.ts';
import { isUnreachable } from '../connector.ts';
import type { BackendContext } from '../context.ts';
import type { WaitOptions } from '../locker.ts';

export interface SendOptions {
  /** The wait of the call that the request belongs to. Its signal withdraws the request. */
  wait?: WaitOptions;
  /** How long to go on after failures. With 0, a remote backend gets one more try. Default: the backend's `timeoutMs`. */
  patienceMs?: number;
  /** The request is tried again after any failure until this time, as for a renewal in the background. */
  retryUntilMs?: number;
  /** A second copy could do harm, so none is sent. This is how long to wait for the reply to the first. */
  onlyOnceMs?: number;
}

/** A backend that is there, but does not answer one request, is given this many times `timeoutMs`. */
export const UNANSWERED_TIMEOUTS = 3;

export function onlyOnce({ timeoutMs }: Pick<BackendContext, 'timeoutMs'>): SendOptions {
  return { onlyOnceMs: UNANSWERED_TIMEOUTS * timeoutMs || Infinity };
}

/** Decides when one request gives up. Its times are in listening time, which stops while our own event loop is blocked. */
export class Patience {
  /** How long to go on after failures. */
  readonly ms: number;
  /** The last failure since the key's last answer. */
  failure: Failure | undefined;
  readonly #context: BackendContext;
  readonly #message: KeyRequest;
  readonly #options: SendOptions;
  #unansweredSinceMs: number;
  #failingSinceMs = 0;

  constructor(context: BackendContext, message: KeyRequest, options: SendOptions, nowMs: number) {
    this.ms = options.patienceMs ?? context.timeoutMs;
    this.#context = context;
    this.#message = message;
    this.#options = options;
    this.#unansweredSinceMs = context.liveness.listeningMs(nowMs);
  }

  /** The count starts again, because the key has answered, or because a wait that was in order has been disturbed. */
  restart(): void {
    this.#unansweredSinceMs = this.#context.liveness.listeningMs();
    this.failure = undefined;
  }

  failed(failure: Failure): void {
    if (!this.failure) this.#failingSinceMs = this.#context.liveness.listeningMs();
    this.failure = failure;
  }

  /** Returns the failure that shows the backend to be down, once it has been so for all of this request's patience. */
  outage(): Failure | undefined {
    const { liveness, runtime } = this.#context;
    if (liveness.isSilent(this.#unansweredSinceMs)) return liveness.silence;
    if (!this.failure || !isUnreachable(this.failure) || this.ms === 0) return undefined;
    // A pause that the call has no time for is as good as a try that fails.
    const pausedMs = this.pausedMs();
    const isShutOut =
      pausedMs > 0 && runtime.clock.nowMs() + pausedMs > (this.#options.wait?.deadlineMs ?? 0);
    const isDown = liveness.isRefusing(
      this.#failingSinceMs,
      this.ms,
      isShutOut ? liveness.listeningMs() : undefined,
    );
    return isDown ? this.failure : undefined;
  }

  /** Whether it has gone unanswered for so long that an outage would have shown. */
  isOverdue(): boolean {
    const { liveness, timeoutMs } = this.#context;
    return (
      liveness.listeningMs() - this.#unansweredSinceMs >=
      (this.#options.onlyOnceMs ?? UNANSWERED_TIMEOUTS * timeoutMs)
    );
  }

  /** How far it is from the moment at which its lease runs out, or at which one more failure would mean an outage. */
  spareMs(): number {
    const { liveness, runtime, timeoutMs } = this.#context;
    if (this.#options.retryUntilMs) return this.#options.retryUntilMs - runtime.clock.nowMs();
    const sinceMs = this.failure ? this.#failingSinceMs : this.#unansweredSinceMs;
    return Math.min(timeoutMs, Math.abs(sinceMs + this.ms - liveness.listeningMs()));
  }

  /** How long it must still wait because of a `Retry-After`. */
  pausedMs(): number {
    const { retryAfter, runtime } = this.#context;
    if (!retryAfter.failure) return 0;
    const nowMs = runtime.clock.nowMs();
    const pausedMs = retryAfter.leftMs(nowMs);
    const request = this.#message;
    // A pause must not cost a holder its lease, nor keep a key that it has released.
    const isExempt = request.op === 'renew' ? !request.forMs : request.op === 'release' && !request.unused;
    return isExempt && 2 * pausedMs > (this.#options.retryUntilMs ?? 0) - nowMs ? 0 : pausedMs;
  }
}
