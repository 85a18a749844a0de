/** The rule for giving up on a backend, and the loop that applies it to a request that does not wait. */
import type { KeyRequest } from '../protocol/messages.ts';
import { backOffMs, type Runtime, type Signal, sleep } from './runtime.ts';
import { type Channel, type ChannelReply, CLOSED, isUnreachable, type Unreachable } from './transport.ts';

const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 500;
/** A request that does not wait is given up after this many connections have stalled under it. */
export const MAX_STALLS = 3;

/**
 * A call gives up only when it has been failing for `timeoutMs`: a try that was sent that long after the first
 * failure must fail too. Until then it retries, at once the first time and then after growing, jittered pauses.
 * The transport sees to it that a retry goes another way if one way has failed.
 */
export class Retries {
  /** How many connections have stalled while the key answered on others. */
  stalls = 0;
  readonly #timeoutMs: number;
  readonly #runtime: Runtime;
  #failingSinceMs: number | undefined;
  #failedAtMs = -Infinity;
  #pauses = 0;

  constructor(timeoutMs: number, runtime: Runtime) {
    this.#timeoutMs = timeoutMs;
    this.#runtime = runtime;
  }

  /** The key has answered, so a later failure starts the count again. */
  answered(): void {
    this.#failingSinceMs = undefined;
  }

  /**
   * Returns how long to pause before the next try, or nothing if the call should give up. A pause that the other
   * side asked for is waited out, however long, if it ends before the call's `deadlineMs`.
   */
  pauseAfter(failure: Unreachable, sentAtMs: number, deadlineMs = 0): number | undefined {
    const { kind, retryAtMs } = failure;
    const nowMs = this.#runtime.clock.nowMs();
    // A request may have joined a connection late in its silence, and then the call has not had its time yet.
    const silentMs = nowMs - Math.min(sentAtMs, this.#failingSinceMs ?? Infinity);
    if (failure === CLOSED || (kind === 'silent' && silentMs >= this.#timeoutMs)) return undefined;
    if (kind === 'stalled') {
      this.stalls++;
      this.answered();
    } else if (this.#failingSinceMs === undefined) this.#failingSinceMs = nowMs;
    else if (sentAtMs >= this.#failingSinceMs + this.#timeoutMs) return undefined;

    const lastTryAtMs = (this.#failingSinceMs ?? nowMs) + this.#timeoutMs;
    if (retryAtMs) {
      const atMs = retryAtMs < deadlineMs ? retryAtMs : Math.min(retryAtMs, lastTryAtMs);
      return Math.max(0, atMs - nowMs) + backOffMs(this.#runtime, 2, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    }
    // The pauses go on growing across answers, or a connection that keeps dropping would be reopened in a spin.
    if (nowMs - this.#failedAtMs > 2 * LONGEST_PAUSE_MS) this.#pauses = 0;
    this.#failedAtMs = nowMs;
    if (this.#pauses++ === 0) return 0;
    const pauseMs = backOffMs(this.#runtime, this.#pauses - 2, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    return Math.max(0, Math.min(pauseMs, lastTryAtMs - nowMs));
  }
}

export interface TimedReply {
  reply: ChannelReply;
  /** When the copy of the request that was answered was sent, or some earlier time. */
  sentAtMs: number;
  /** Whether some other copy of the request may have taken effect, or still may. */
  inDoubt: boolean;
}

export interface RetryOptions {
  /** How long to retry while the backend is unreachable. With 0, the default, there is one retry. */
  timeoutMs?: number;
  /** How long to retry while the key is overloaded. By default that is an answer like any other. */
  overloadMs?: number;
  /** Ends the retries, and the call rejects with its reason. */
  signal?: Signal;
}

/** Sends a request that is safe to repeat. */
export async function sendWithRetries(
  channel: Channel,
  request: KeyRequest,
  runtime: Runtime,
  { timeoutMs = 0, overloadMs, signal }: RetryOptions = {},
): Promise<TimedReply> {
  let retries: Retries | undefined;
  for (;;) {
    const sentAtMs = runtime.clock.nowMs();
    const reply = await channel.send(request);
    const timed = { reply, sentAtMs, inDoubt: retries !== undefined };
    const isOverloaded = reply.status === 'queue_full' && overloadMs !== undefined;
    if (!isOverloaded && !isUnreachable(reply)) return timed;
    retries ??= new Retries(isOverloaded ? overloadMs : timeoutMs, runtime);
    const pauseMs = retries.pauseAfter(reply as Unreachable, sentAtMs);
    if (pauseMs === undefined || retries.stalls > MAX_STALLS) return timed;
    // An overloaded key gets a pause even before the first retry.
    if (pauseMs > 0 || isOverloaded) await sleep(runtime.clock, pauseMs || FIRST_PAUSE_MS, signal);
    signal?.throwIfAborted();
  }
}
