import type { Request } from './api.ts';

/** A request's place among the others for its name. */
export interface Place {
  /** Resolves when the backend knows of all that came earlier, so that this request cannot overtake on the way. */
  mayAsk: Promise<void>;
  /** Resolves when no earlier request is pending. */
  atFront: Promise<void>;
  isAtFront(): boolean;
  /** Says that the request is in the backend's queue. */
  queued(): void;
  /** Says that the request is no longer pending. */
  leave(): void;
}

/** Returns a promise and the function that resolves it. Node 20 has no `Promise.withResolvers`. */
function event(): [Promise<void>, () => void] {
  let fire = () => {};
  const fired = new Promise<void>((resolve) => {
    fire = resolve;
  });
  return [fired, fire];
}

/** One manager's requests for one name, in the order in which they were made. */
export class Line {
  readonly pending = new Set<Request>();
  /** Each holder, with the function that takes its lock away. */
  readonly held = new Map<Request, (cause?: unknown) => void>();
  #arrived = Promise.resolve();
  #served = Promise.resolve();

  join(request: Request): Place {
    const [mayAsk, atFront] = [this.#arrived, this.#served];
    const [arrived, queued] = event();
    const [left, served] = event();
    this.waitFor(arrived);
    this.#served = atFront.then(() => left);
    this.pending.add(request);
    return {
      mayAsk,
      atFront,
      isAtFront: () => this.pending.values().next().value === request,
      queued,
      leave: () => {
        this.pending.delete(request);
        queued();
        served();
      },
    };
  }

  /** Keeps later requests from asking until something that is on its way to the backend has arrived. */
  waitFor(arrival: Promise<unknown>): void {
    const settled = Promise.allSettled([this.#arrived, arrival]);
    this.#arrived = settled.then(() => {});
  }

  /** Calls `forget` if the line is empty once all that is on its way has arrived. */
  async whenIdle(forget: () => void): Promise<void> {
    while (this.pending.size + this.held.size === 0) {
      const arrived = this.#arrived;
      await arrived;
      if (arrived === this.#arrived) return forget();
    }
  }
}
