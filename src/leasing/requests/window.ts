/** A `PendingRequest`, as the window sees it. */
export interface Admitted {
  /** Whether it serves a lease that exists. Such a request never waits behind an acquire. */
  readonly isForHolder: boolean;
  /** How much of a connection it takes. */
  readonly weight: number;
  readonly isOver: boolean;
  transmit(): void;
}

const FIRST_LIMIT = 16;
const SMALLEST_LIMIT = 4;

/** Requests of one kind: how many are unanswered, and those that wait for their turn, oldest first. */
class Lane {
  unanswered = 0;
  readonly #backlog: Admitted[] = [];
  #next = 0;

  get hasBacklog(): boolean {
    return this.#next < this.#backlog.length;
  }

  push(request: Admitted): void {
    this.#backlog.push(request);
  }

  shift(): Admitted {
    const request = this.#backlog[this.#next++] as Admitted;
    if (2 * this.#next >= this.#backlog.length) {
      this.#backlog.splice(0, this.#next);
      this.#next = 0;
    }
    return request;
  }
}

/**
 * Bounds how many of a client's acquires are unanswered, so that a burst waits in its own sender and not in front of
 * other clients. The bound starts small, grows while replies are quick, and shrinks as they slow down.
 * Renewals and releases have a lane of their own.
 */
export class Window {
  readonly #calls = new Lane();
  readonly #holders = new Lane();
  readonly #timeoutMs: number;
  /** The most that the bound can grow to. */
  readonly #most: () => number;
  #limit = FIRST_LIMIT;
  #quickestMs = Infinity;
  #usedAtMs = 0;
  #isAdmitting = false;

  constructor(most: () => number, timeoutMs: number) {
    this.#most = most;
    this.#timeoutMs = timeoutMs;
  }

  /** Transmits the request, now or when there is room. It must `leave` afterwards. */
  enter(request: Admitted, nowMs: number): void {
    // What was learnt in the last burst says little about the next.
    if (this.#calls.unanswered === 0 && nowMs - this.#usedAtMs > this.#timeoutMs) this.#limit = FIRST_LIMIT;
    this.#usedAtMs = nowMs;
    this.#laneOf(request).push(request);
    this.#admit();
  }

  /** `replyMs` is how long the answer took, if there was one. */
  leave(request: Admitted, replyMs?: number): void {
    this.#laneOf(request).unanswered -= request.weight;
    if (replyMs !== undefined) {
      this.#quickestMs = Math.min(this.#quickestMs, replyMs);
      if (replyMs > this.#quickestMs + this.#timeoutMs / 4)
        this.#limit = Math.max(SMALLEST_LIMIT, this.#limit - 0.5);
      else if (this.#calls.hasBacklog) this.#limit = Math.min(this.#most(), this.#limit + 1);
    }
    this.#admit();
  }

  #laneOf({ isForHolder }: Admitted): Lane {
    return isForHolder ? this.#holders : this.#calls;
  }

  #admit(): void {
    // A request may leave while it is being transmitted, and a long backlog must not nest.
    if (this.#isAdmitting) return;
    this.#isAdmitting = true;
    while (this.#admitOne(this.#holders, this.#most()) || this.#admitOne(this.#calls, this.#limit));
    this.#isAdmitting = false;
  }

  #admitOne(lane: Lane, limit: number): boolean {
    if (!lane.hasBacklog || lane.unanswered >= limit) return false;
    const request = lane.shift();
    if (request.isOver) return true;
    lane.unanswered += request.weight;
    request.transmit();
    return true;
  }
}
