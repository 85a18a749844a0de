import { type Clock, Timer } from '../../leasing/clock.ts';
import { messageOf } from '../../protocol/lock-error.ts';
import type { Failure } from '../../protocol/messages.ts';
import type { Metrics } from './metrics.ts';
import { Changes, type TableStorage } from './storage.ts';

export interface JournalHost {
  clock: Clock;
  /** Runs the work once the events that are ready now have been handled. */
  afterTurn(work: () => void): void;
  storage: TableStorage;
  metrics?: Metrics;
}

/** A fence is a time in microseconds. Reserving a second's worth costs one more page in a commit each second. */
const FENCES_AHEAD = 1_000_000;
/** How many are reserved if the clock is behind the fences. */
const FEWEST_FENCES = 10_000;
/**
 * A plain release is answered once it is written, and is synced within this time. If a power cut undoes it, the
 * key waits for that lease's TTL. No later grant can outlive it, since a sync covers all that was written before.
 */
const LATE_SYNC_MS = 10;

/** Gathers the changes of one turn of the event loop into one commit, and holds all output back until then. */
export class Journal {
  /** The highest fence of any key. It stands in for the last fence of each key that has no state. */
  lastFence = 0;
  readonly #host: JournalHost;
  readonly #onFailure: (failure: Failure) => void;
  readonly #lateSync: Timer;
  #fenceCeiling = 0;
  #changes: Changes | undefined;
  #mustSync = false;
  #isSynced = true;
  #held: ((failure?: Failure) => void)[] = [];
  #isDue = false;

  /** After `onFailure`, memory is ahead of storage, and must be read afresh. */
  constructor(host: JournalHost, onFailure: (failure: Failure) => void) {
    this.#host = host;
    this.#onFailure = onFailure;
    this.#lateSync = new Timer(host.clock, () => {
      this.#mustSync = true;
      this.commit();
    });
  }

  /** This turn's changes, if they have been asked for. */
  get pending(): Changes | undefined {
    return this.#changes;
  }

  /** Goes on from what the storage holds. */
  start(fenceCeiling: number): void {
    this.#fenceCeiling = fenceCeiling;
    this.lastFence = Math.max(this.lastFence, fenceCeiling);
  }

  /** Returns this turn's changes, to add to. `mustSync` says that nobody may hear of the addition before a sync. */
  change(mustSync: boolean): Changes {
    this.#mustSync ||= mustSync;
    this.#changes ??= new Changes();
    this.#plan();
    return this.#changes;
  }

  noteFence(fence: number): void {
    if (fence <= this.lastFence) return;
    this.lastFence = fence;
    if (fence <= this.#fenceCeiling) return;
    this.#fenceCeiling = Math.max(
      Math.floor(this.#host.clock.wallMs() * 1000) + FENCES_AHEAD,
      fence + FEWEST_FENCES,
    );
    this.change(true).fenceCeiling = this.#fenceCeiling;
  }

  /** Calls `send` after this turn's commit, or with the failure that stopped it. */
  hold(send: (failure?: Failure) => void): void {
    this.#held.push(send);
    this.#plan();
  }

  commit(): void {
    const { storage, clock, metrics } = this.#host;
    const startMs = clock.nowMs();
    try {
      if (this.#changes) {
        storage.write(this.#changes);
        this.#isSynced = false;
      }
      if (this.#mustSync && !this.#isSynced) {
        storage.sync();
        this.#isSynced = true;
        this.#lateSync.cancel();
        metrics?.committed(clock.nowMs() - startMs);
      }
    } catch (error) {
      this.fail(error);
      return;
    }
    if (!this.#isSynced) this.#lateSync.runWithin(LATE_SYNC_MS);
    for (const send of this.#endTurn()) send();
  }

  /** Drops the turn's changes, and with them all that was to be said about them. */
  fail(error: unknown): void {
    const failure: Failure = { status: 'unavailable', message: messageOf(error) };
    this.#isSynced = true;
    for (const send of this.#endTurn()) send(failure);
    this.#onFailure(failure);
  }

  #endTurn(): ((failure?: Failure) => void)[] {
    const held = this.#held;
    this.#held = [];
    this.#changes = undefined;
    this.#mustSync = false;
    return held;
  }

  #plan(): void {
    if (this.#isDue) return;
    this.#isDue = true;
    this.#host.afterTurn(() => {
      this.#isDue = false;
      this.commit();
    });
  }
}
