/**
 * Only a keeper's client knows whether one of its callers holds the key, and with which fence. A request whose
 * answer depends on that is parked while the keeper is asked. An acquire that can wait needs none of this: it
 * joins the queue, and the rules send the recall.
 */
import type { KeyState } from '../../core/key-state.ts';
import type { Clock } from '../../leasing/clock.ts';
import type { Cancel } from '../../leasing/signal.ts';
import { DEFAULT_WAIT_MS } from '../../protocol/limits.ts';
import { isAcquire, type KeyRequest } from '../../protocol/messages.ts';

/** The longest wait for a keeper. With more, a caller with a short `timeoutMs` would take a frozen one for an outage. */
const RECALL_MS = 250;

interface Recall {
  id: string;
  socket: string;
  /** Whether the keeper must stop making grants, so that its answer stays true. */
  stop: boolean;
}

/** Returns the recall whose answer this request must wait for, if there is one. */
export function recallFor(
  { keeper, queue }: KeyState,
  request: KeyRequest,
  nowMs: number,
): Recall | undefined {
  if (!keeper?.socket || keeper.expiresAtMs <= nowMs) return undefined;
  const { id, socket } = keeper;
  if (['status', 'force-release', 'set-limit'].includes(request.op)) return { id, socket, stop: true };
  const mayBeFree = keeper.delegation?.isKept && queue.size === 0;
  if (!mayBeFree || !isAcquire(request) || request.op === 'throttle' || request.id === id) return undefined;
  const canWait = (request.waitMs ?? DEFAULT_WAIT_MS) >= RECALL_MS && request.maxQueue !== 0;
  return canWait ? undefined : { id, socket, stop: false };
}

function isAnswered({ id, stop }: Recall, { keeper }: KeyState): boolean {
  return keeper?.id !== id || !(stop || keeper.delegation?.isKept);
}

interface Parked {
  recall: Recall;
  serve(): void;
  cancelTimer: Cancel;
}

/** The parked requests. They live in memory alone, and their timers keep the object awake. */
export class Recalls {
  readonly #clock: Pick<Clock, 'after'>;
  readonly #parked = new Set<Parked>();
  /** The recall that a keeper has let run out. Nobody waits for that keeper again until it has answered. */
  #ignored: Recall | undefined;
  #isServing = false;

  constructor(clock: Pick<Clock, 'after'>) {
    this.#clock = clock;
  }

  get hasParked(): boolean {
    return this.#parked.size > 0;
  }

  get isIdle(): boolean {
    return !this.hasParked && !this.#ignored;
  }

  isIgnoredBy(id: string): boolean {
    return this.#ignored?.id === id;
  }

  /** Calls `serve`, which must not throw, once the keeper has answered or its time is up. */
  park(recall: Recall, serve: () => void): void {
    const giveUp = () => {
      this.#ignored = recall;
      this.#unparkWhere((each) => each.id === recall.id);
    };
    this.#parked.add({ recall, serve, cancelTimer: this.#clock.after(RECALL_MS, giveUp) });
  }

  stepped(state: KeyState): void {
    if (this.#ignored && isAnswered(this.#ignored, state)) this.#ignored = undefined;
    if (this.#parked.size > 0) this.#unparkWhere((recall) => isAnswered(recall, state));
  }

  #unparkWhere(isDue: (recall: Recall) => boolean): void {
    // Serving a request steps the key again, and a crowd of them must not nest.
    if (this.#isServing) return;
    this.#isServing = true;
    for (const parked of this.#parked) {
      if (!isDue(parked.recall)) continue;
      this.#parked.delete(parked);
      parked.cancelTimer();
      parked.serve();
    }
    this.#isServing = false;
  }
}
