import type { Grant } from '../../src/leasing/locker.ts';
import { Roster } from '../../src/leasing/roster.ts';
import type { Runtime } from '../../src/leasing/runtime.ts';
import { Abort, type Cancel, onAbort, type Signal } from '../../src/leasing/signal.ts';
import { LockError } from '../../src/protocol/lock-error.ts';
import type { ReleaseOptions } from '../../src/protocol/messages.ts';

/** What the lifetime needs of a lease. */
interface OpenLease {
  readonly grant: Grant;
  /** Whether its `work` is running. The call that runs the work will release it. */
  readonly isWorking: boolean;
  grantOn(key: string): Grant | undefined;
  /** Asks the holder to stop, while the lease stays held. */
  readonly interrupted: Abort;
  release(options: ReleaseOptions): Promise<boolean>;
  /** What `add` returned for it. */
  readonly forget: Cancel | undefined;
}

/** A call's wait for a key. */
export interface Wait {
  /** Aborts with the caller's signal, or when the client closes. */
  readonly signal: Abort;
  end(): void;
}

const FIRST_SWEEP_SIZE = 64;
/** A lease this far past its end belongs to a Worker's request that is gone, or to a holder that forgot it. */
const ABANDONED_MS = 60_000;

/**
 * Keeps track of a client's calls and leases, so that `close()` can end them. A close has two stages: it drains,
 * which refuses calls and ends waits but leaves the holders alone, and then it aborts.
 */
export class Lifetime {
  readonly #runtime: Runtime;
  readonly #isNested: (() => boolean) | undefined;
  readonly #waits = new Roster<{ signal: Abort; isNested: boolean | undefined }>();
  readonly #leases = new Roster<OpenLease>();
  #calls = 0;
  #sweepSize = FIRST_SWEEP_SIZE;
  #closed: LockError | undefined;
  #isAborted = false;
  #idle: Promise<void> | undefined;
  #onIdle: (() => void) | undefined;

  /** `isNested` tells whether the current call comes from running work, and so is a part of what drains. */
  constructor(runtime: Runtime, isNested?: () => boolean) {
    this.#runtime = runtime;
    this.#isNested = isNested;
  }

  /** Every public call runs in here, so that it rejects rather than throws, and keeps the process alive. */
  call<T>(run: () => Promise<T>): Promise<T> {
    if (this.#refuses()) return Promise.reject(this.#closed);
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
      this.#calls--;
      this.checkIdle();
    }
  }

  /** Passes `run` a signal that aborts with the caller's, or when the client closes. */
  async wait<T>(signal: Signal | undefined, run: (signal: Signal) => Promise<T>): Promise<T> {
    const wait = this.startWait(signal);
    try {
      return await run(wait.signal);
    } finally {
      wait.end();
    }
  }

  /** The first half of `wait`, for a caller that has a promise of its own already. */
  startWait(callerSignal: Signal | undefined): Wait {
    if (this.#refuses()) throw this.#closed;
    callerSignal?.throwIfAborted();
    const signal = new Abort();
    const remove = this.#waits.add({ signal, isNested: this.#isNested?.() });
    const unlisten = callerSignal && onAbort(callerSignal, (reason) => signal.abort(reason));
    return {
      signal,
      end() {
        unlisten?.();
        remove();
      },
    };
  }

  /** Returns how to remove the lease. */
  add(lease: OpenLease): Cancel {
    const remove = this.#leases.add(lease);
    if (this.#isAborted) lease.interrupted.abort(this.#closed);
    if (this.#leases.size >= this.#sweepSize) this.#forgetAbandoned();
    return () => {
      remove();
      this.checkIdle();
    };
  }

  holds(key: string): boolean {
    return [...this.#leases].some((lease) => lease.grantOn(key));
  }

  /** A later call may shorten the drain. */
  async close(drainMs: number): Promise<void> {
    this.#closed ??= new LockError('closed', 'The client is closed. Make another.');
    this.#idle ??= new Promise((resolve) => {
      this.#onIdle = resolve;
    });
    for (const { signal, isNested } of this.#waits) if (!isNested) signal.abort(this.#closed);
    const cancel = this.#runtime.clock.after(drainMs, () => this.#abort());
    if (drainMs === 0) this.#abort();
    this.checkIdle();
    await this.#idle;
    cancel();
    this.#abort();
    await Promise.all([...this.#leases].map((lease) => lease.release({})));
  }

  /** Lets a close go on if nothing is left to wait for. A drain also waits for the leases that are still held. */
  checkIdle(): void {
    if (!this.#onIdle || this.#calls > 0) return;
    if (this.#isAborted || [...this.#leases].every((lease) => lease.grant.lost.aborted)) this.#onIdle();
  }

  #forgetAbandoned(): void {
    const longAgoMs = this.#runtime.clock.nowMs() - ABANDONED_MS;
    for (const lease of this.#leases) if (lease.grant.partlyHeldUntilMs < longAgoMs) lease.forget?.();
    this.#sweepSize = Math.max(FIRST_SWEEP_SIZE, 2 * this.#leases.size);
  }

  #refuses(): boolean | undefined {
    return this.#closed && (this.#isAborted || !this.#isNested?.());
  }

  #abort(): void {
    this.#isAborted = true;
    for (const { signal } of this.#waits) signal.abort(this.#closed);
    for (const lease of this.#leases) {
      lease.interrupted.abort(this.#closed);
      // These go first, because running work may be waiting for one of their keys.
      if (!lease.isWorking) void lease.release({});
    }
    this.checkIdle();
  }
}
