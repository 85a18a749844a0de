import type { Grant } from '../../src/leasing/locker.ts';
import { onAbort, type Runtime } from '../../src/leasing/runtime.ts';
import { LockError } from '../../src/protocol/lock-error.ts';
import type { ReleaseOptions } from '../../src/protocol/messages.ts';

/** What the lifetime needs of a lease. */
interface OpenLease {
  readonly grant: Grant;
  /** Whether its `work` is running. The call that runs the work will release it. */
  readonly isWorking: boolean;
  interrupt(error: LockError): void;
  release(options: ReleaseOptions): Promise<boolean>;
}

/** A lease this far past its end belongs to a Worker's request that is gone, or to a holder that forgot it. */
const ABANDONED_MS = 60_000;
const FIRST_SWEEP_SIZE = 64;

/** Keeps track of a client's calls and leases, so that `close()` can end them. */
export class Lifetime {
  readonly #runtime: Runtime;
  readonly #waits = new Set<AbortController>();
  readonly #leases = new Set<OpenLease>();
  #calls = 0;
  #sweepSize = FIRST_SWEEP_SIZE;
  #closed: LockError | undefined;
  #onIdle: (() => void) | undefined;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /** Every public call runs in here, so that it rejects rather than throws, and keeps the process alive. */
  call<T>(run: () => Promise<T>): Promise<T> {
    if (this.#closed) return Promise.reject(this.#closed);
    return this.track(run);
  }

  /** Runs work that a call started, and that may outlive the call. */
  async track<T>(run: () => Promise<T>): Promise<T> {
    this.#calls++;
    try {
      const running = run();
      this.#runtime.keepAlive(running);
      return await running;
    } finally {
      if (--this.#calls === 0) this.#onIdle?.();
    }
  }

  /** Passes `run` a signal that aborts with the caller's, or when the client closes. */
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

  add(lease: OpenLease): void {
    this.#leases.add(lease);
    if (this.#closed) lease.interrupt(this.#closed);
    if (this.#leases.size < this.#sweepSize) return;
    const longAgoMs = this.#runtime.clock.nowMs() - ABANDONED_MS;
    for (const each of this.#leases) if (each.grant.partlyHeldUntilMs < longAgoMs) this.#leases.delete(each);
    this.#sweepSize = Math.max(FIRST_SWEEP_SIZE, 2 * this.#leases.size);
  }

  remove(lease: OpenLease): void {
    this.#leases.delete(lease);
  }

  async close(): Promise<void> {
    const closed = new LockError('closed', 'The client is closed. Make another with createLocks().');
    this.#closed = closed;
    for (const wait of [...this.#waits]) wait.abort(closed);
    for (const lease of [...this.#leases]) {
      lease.interrupt(closed);
      // These go first, because running work may be waiting for one of their keys.
      if (!lease.isWorking) void lease.release({});
    }
    if (this.#calls > 0) {
      await new Promise<void>((resolve) => {
        this.#onIdle = resolve;
      });
    }
    await Promise.all([...this.#leases].map((lease) => lease.release({})));
  }
}
