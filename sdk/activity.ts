import { LockError } from '../src/core/lock-error.ts';
import { JoinedGrant } from '../src/leasing/joined-grant.ts';
import { onAbort } from '../src/leasing/runtime.ts';
import type { Hold } from './hold.ts';
import type { Platform } from './platform/platform.ts';

/** A lease this far past its end belongs to a Worker's request that is gone, or to a holder that forgot it. */
const ABANDONED_MS = 60_000;
const FIRST_SWEEP_SIZE = 64;

/** A client's calls and leases under way: all that `close()` has to wind down. */
export class Activity {
  readonly #platform: Platform;
  readonly #waits = new Set<AbortController>();
  readonly #holds = new Set<Hold>();
  /** Those whose `work` is running, and which its call will release. */
  readonly #working = new WeakSet<Hold>();
  #calls = 0;
  #sweepSize = FIRST_SWEEP_SIZE;
  #closed: LockError | undefined;
  #onQuiet: (() => void) | undefined;

  constructor(platform: Platform) {
    this.#platform = platform;
  }

  /** Every public call runs in here, so that it rejects rather than throws, and keeps the process alive. */
  call<T>(run: () => Promise<T>): Promise<T> {
    if (this.#closed) return Promise.reject(this.#closed);
    return this.track(run);
  }

  /** For work that a call started, and that may outlive it. */
  async track<T>(run: () => Promise<T>): Promise<T> {
    this.#calls++;
    try {
      const running = run();
      this.#platform.stayFor(running);
      return await running;
    } finally {
      if (--this.#calls === 0) this.#onQuiet?.();
    }
  }

  /** Gives `run` a signal that aborts with the caller's, or when the client closes. */
  async wait<T>(signal: AbortSignal | undefined, run: (signal: AbortSignal) => Promise<T>): Promise<T> {
    if (this.#closed) throw this.#closed;
    signal?.throwIfAborted();
    const controller = new AbortController();
    const unlisten = onAbort(signal, (reason) => controller.abort(reason));
    this.#waits.add(controller);
    try {
      return await run(controller.signal);
    } finally {
      this.#waits.delete(controller);
      unlisten();
    }
  }

  addHold(hold: Hold): void {
    this.#holds.add(hold);
    if (this.#closed) hold.interrupt(this.#closed);
    if (this.#holds.size < this.#sweepSize) return;
    const longAgoMs = this.#platform.clock.nowMs() - ABANDONED_MS;
    for (const each of this.#holds) {
      // Outside a Worker, a part of a lost lease may still be renewing, and `close()` must find it.
      const mayLiveOn = this.#platform.sharesIo && each.grant instanceof JoinedGrant;
      if (!mayLiveOn && each.grant.validUntilMs < longAgoMs) this.#holds.delete(each);
    }
    this.#sweepSize = Math.max(FIRST_SWEEP_SIZE, 2 * this.#holds.size);
  }

  removeHold(hold: Hold): void {
    this.#holds.delete(hold);
  }

  markWorking(hold: Hold): void {
    this.#working.add(hold);
  }

  async close(): Promise<void> {
    const closed = new LockError('closed', 'The client is closed. Make another with createLocks().');
    this.#closed = closed;
    for (const wait of [...this.#waits]) wait.abort(closed);
    for (const hold of [...this.#holds]) {
      hold.interrupt(closed);
      // Running work may be waiting for one of these.
      if (!this.#working.has(hold)) void hold.end({});
    }
    if (this.#calls > 0) {
      await new Promise<void>((resolve) => {
        this.#onQuiet = resolve;
      });
    }
    await Promise.all([...this.#holds].map((hold) => hold.end({})));
  }
}
