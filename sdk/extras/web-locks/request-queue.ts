import { systemClock } from '../../../src/leasing/clock.ts';
import { onAbort } from '../../../src/leasing/signal.ts';
import type { Request } from './api.ts';

/**
 * Over plain HTTP and in an outage, a request never hears that it is queued. A call that must not wait for it
 * goes on after this long.
 */
export const ASSUME_QUEUED_MS = 2000;

/** What first became of a request. It is `dropped` if it failed, was aborted, or found the lock unavailable. */
type FirstAnswer = 'queued' | 'granted' | 'dropped';

/** A pending request's place among the others for its name. */
export interface QueuePlace {
  /** Resolves when the backend knows of all that came earlier, so that this request cannot overtake on the way. */
  mayAsk: Promise<void>;
  /** Resolves when no earlier request is pending. */
  atFront: Promise<void>;
  /** Resolves when this request is no longer pending. */
  left: Promise<void>;
  /** The earlier requests that are still pending. */
  ahead(): Generator<[Request, QueuePlace]>;
  isAtFront(): boolean;
  firstAnswer(): Promise<FirstAnswer>;
  /** Says that the request is in the backend's queue. */
  queued(): void;
  /** Says that the request is no longer pending. */
  leave(answer: Exclude<FirstAnswer, 'queued'>): void;
}

/** Returns a promise and the function that resolves it. Node 20 has no `Promise.withResolvers`. */
function event<T = void>(): [Promise<T>, (value: T) => void] {
  let fire: (value: T) => void = () => {};
  const fired = new Promise<T>((resolve) => {
    fire = resolve;
  });
  return [fired, fire];
}

/** Returns whether `event` came within `ms`. It rejects if the signal aborts first. */
export function comes(event: Promise<unknown>, ms: number, signal?: AbortSignal): Promise<boolean> {
  return new Promise((resolve, reject) => {
    const cancel = systemClock.after(ms, () => resolve(false));
    const unlisten = onAbort(signal, reject);
    void event.then(() => {
      cancel();
      unlisten();
      resolve(true);
    });
  });
}

export function areCompatible(one: Request, other: Request): boolean {
  return one.mode === 'shared' && other.mode === 'shared';
}

/** One manager's requests for one name, in the order in which they were made. */
export class RequestQueue {
  /** Each holder, with the function that takes its lock away. */
  readonly held = new Map<Request, (cause?: unknown) => void>();
  readonly #pending = new Map<Request, QueuePlace>();
  #arrived = Promise.resolve();
  #served = Promise.resolve();

  join(request: Request): QueuePlace {
    const pending = this.#pending;
    const [mayAsk, atFront] = [this.#arrived, this.#served];
    const [answered, answer] = event<FirstAnswer>();
    const [left, served] = event();
    const assumeAtMs = systemClock.nowMs() + ASSUME_QUEUED_MS;
    this.waitFor(answered);
    this.#served = atFront.then(() => left);
    const place: QueuePlace = {
      mayAsk,
      atFront,
      left,
      *ahead() {
        for (const each of pending) {
          if (each[0] === request) return;
          yield each;
        }
      },
      isAtFront: () => pending.keys().next().value === request,
      firstAnswer: async () =>
        (await comes(answered, assumeAtMs - systemClock.nowMs())) ? answered : 'queued',
      queued: () => answer('queued'),
      leave(how) {
        pending.delete(request);
        answer(how);
        served();
      },
    };
    pending.set(request, place);
    return place;
  }

  /**
   * Lists the requests as of this moment. The standard decides a request as it is made, and a backend takes a trip
   * to do so, so this waits for the answer to each request that could be granted.
   */
  async snapshot(): Promise<{ held: Request[]; pending: Request[] }> {
    let held = [...this.held.keys()];
    const pending: Request[] = [];
    for (const [request, place] of [...this.#pending]) {
      const isBlocked = pending.length > 0 || (held[0] && !request.steal && !areCompatible(held[0], request));
      const answer = isBlocked ? 'queued' : await place.firstAnswer();
      if (answer === 'queued' && !request.ifAvailable) pending.push(request);
      if (answer !== 'granted') continue;
      if (request.steal) held = [];
      held.push(request);
    }
    return { held, pending };
  }

  /** Keeps later requests from asking until something that is on its way to the backend has arrived. */
  waitFor(arrival: Promise<unknown>): void {
    const settled = Promise.allSettled([this.#arrived, arrival]);
    this.#arrived = settled.then(() => {});
  }

  /** Calls `forget` if the queue is empty once all that is on its way has arrived. */
  async whenIdle(forget: () => void): Promise<void> {
    while (this.#pending.size + this.held.size === 0) {
      const arrived = this.#arrived;
      await arrived;
      if (arrived === this.#arrived) return forget();
    }
  }
}
