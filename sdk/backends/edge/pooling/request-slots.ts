import type { Cancel } from '../../../../src/leasing/runtime.ts';

/** What a request is for. When requests have to wait for each other, each kind goes ahead of those before it. */
export const Priority = { acquire: 0, lease: 1, check: 2 } as const;
export type Priority = (typeof Priority)[keyof typeof Priority];

/** Enough for the most keys that one call may take, so that they need one round trip. */
const SLOTS = 64;
/** Each priority has this many slots that the lower ones cannot take, so stuck requests never block it. */
const RESERVED_SLOTS = 32;

/** Bounds a client's HTTP requests in flight. The rest wait here, in order of priority and then of arrival. */
export class RequestSlots {
  readonly #waiting: Set<() => void>[] = [new Set(), new Set(), new Set()];
  #inFlight = 0;

  /** Whether acquires are waiting for a slot. */
  get hasBacklog(): boolean {
    return this.#waiting[Priority.acquire]?.size !== 0;
  }

  /** Calls `start` once there is a slot, which may be at once. Returns a function that frees the slot, or the place in line. */
  take(priority: Priority, start: () => void): Cancel {
    const waiting = this.#waiting[priority] as Set<() => void>;
    let hasSlot = false;
    const admit = () => {
      hasSlot = true;
      this.#inFlight++;
      start();
    };
    waiting.add(admit);
    this.#admitAll();
    return () => {
      waiting.delete(admit);
      if (!hasSlot) return;
      hasSlot = false;
      this.#inFlight--;
      this.#admitAll();
    };
  }

  #admitAll(): void {
    for (let priority: number = Priority.check; priority >= 0; priority--) {
      const waiting = this.#waiting[priority] as Set<() => void>;
      for (const admit of waiting) {
        if (this.#inFlight >= SLOTS + priority * RESERVED_SLOTS) return;
        waiting.delete(admit);
        admit();
      }
    }
  }
}
