import { KeyState } from '../../../src/core/key-state.ts';
import type { Send } from '../../../src/core/moves.ts';
import { report } from '../../../src/core/report.ts';
import { type Command, step } from '../../../src/core/step.ts';
import { nextFence } from '../../../src/core/turn.ts';
import type { Clock } from '../../../src/leasing/clock.ts';
import type { ReportListener } from '../../../src/leasing/locker.ts';
import type { Runtime } from '../../../src/leasing/runtime.ts';
import type { Cancel } from '../../../src/leasing/signal.ts';
import { KEEP_IDLE_KEY_MS } from '../../../src/protocol/limits.ts';

export interface Listener {
  /** The rules know each listener as a socket, by this name. */
  readonly name: string;
  isLive(): boolean;
  receive(send: Send): void;
}

/** A hold on a key that nobody else has asked about, and that the rules have therefore not seen. */
export interface Reservation {
  readonly fence: number;
  /** On the keys' clock. */
  readonly grantedAtMs: number;
  /** Somebody has asked about the key, so the hold must be passed to `enter` now. */
  enter(): void;
}

interface KeyInUse {
  state: KeyState;
  listeners: Map<string | null, Listener>;
  wakeAtMs: number;
  cancelWake?: Cancel;
}

/** The rules over a `Map`: the keys of one `memory()`. A key is kept only while someone holds it or waits, or it has records. */
export class MemoryKeys {
  readonly #entries = new Map<string, KeyInUse>();
  readonly #reservations = new Map<string, Reservation | undefined>();
  readonly #watches = new Map<string, Set<ReportListener>>();
  readonly #clock: Clock;
  readonly #hasTimers: boolean;
  /** The last fence of any key. A key that was dropped starts above it, so its fences still rise. */
  #lastFence = 0;
  #wallOffsetMs: number | undefined;
  #sweepAtMs = 0;
  #lastName = 0;
  #lastFreed = '';

  /** The keys keep the time of their first client. In a Worker they have no timers, and deadlines are met only by `run`. */
  constructor({ clock, sharesIo }: Pick<Runtime, 'clock' | 'sharesIo'>) {
    this.#clock = clock;
    this.#hasTimers = !!sharesIo;
  }

  newName(): string {
    return String(++this.#lastName);
  }

  /** Reserves the key with what `make` returns, unless anything at all is known of it. */
  reserve<R extends Reservation>(key: string, make: (fence: number, nowMs: number) => R): R | undefined {
    if (this.#entries.has(key) || this.#reservations.get(key) || this.#watches.has(key)) return undefined;
    const nowMs = this.#nowMs();
    this.#lastFence = nextFence(this.#lastFence, nowMs);
    const reservation = make(this.#lastFence, nowMs);
    this.#reservations.set(key, reservation);
    return reservation;
  }

  /** The last key to be freed keeps its place in the map. Emptying a map rebuilds it, and the same key often comes next. */
  unreserve(key: string): void {
    const last = this.#lastFreed;
    if (last !== key && !this.#reservations.get(last)) this.#reservations.delete(last);
    this.#reservations.set(key, undefined);
    this.#lastFreed = key;
  }

  /** Runs a reservation's acquire as of the time when it was made, which gives it the same fence and the same end. */
  enter(key: string, { fence, grantedAtMs }: Reservation, acquire: Command, from: Listener): void {
    this.#reservations.delete(key);
    this.#step(key, this.#add(key, fence - 1), acquire, grantedAtMs, from);
  }

  /** Tells `listener` the key's report now, and after every change to a holder. */
  watch(key: string, listener: ReportListener): Cancel {
    listener(report(this.#entryOf(key)?.state ?? new KeyState(), this.#nowMs()));
    const listeners = this.#watches.get(key) ?? new Set();
    this.#watches.set(key, listeners.add(listener));
    return () => {
      if (listeners.delete(listener) && listeners.size === 0) this.#watches.delete(key);
    };
  }

  /** `from` gets the replies, and any notices for as long as it holds or waits. */
  run(key: string, command: Command, from?: Listener): void {
    const nowMs = this.#nowMs();
    this.#step(key, this.#entryOf(key) ?? this.#add(key, this.#lastFence), command, nowMs, from);
    if (nowMs < this.#sweepAtMs) return;
    // This drops the records that have ended, and the leases that no timer was there to end.
    this.#sweepAtMs = nowMs + KEEP_IDLE_KEY_MS;
    for (const each of [...this.#entries.keys(), ...this.#reservations.keys()])
      this.run(each, { type: 'tick' });
  }

  #entryOf(key: string): KeyInUse | undefined {
    this.#reservations.get(key)?.enter();
    return this.#entries.get(key);
  }

  #step(key: string, entry: KeyInUse, command: Command, nowMs: number, from?: Listener): void {
    const { state, listeners } = entry;
    if (from) listeners.set(from.name, from);
    const { holders, sends, wakeAtMs } = step(state, command, {
      nowMs,
      isLive: ({ socket }) => listeners.get(socket)?.isLive() ?? false,
    });
    this.#lastFence = Math.max(this.#lastFence, state.lastFence);
    for (const send of sends) listeners.get(send.socket)?.receive(send);
    for (const { socket } of sends) if (!state.hasSocket(socket)) listeners.delete(socket);
    if (from && !state.hasSocket(from.name)) listeners.delete(from.name);
    if (this.#watches.size > 0 && holders.length > 0) {
      for (const listener of this.#watches.get(key) ?? []) listener(report(state, nowMs));
    }

    if (wakeAtMs === null) {
      entry.cancelWake?.();
      entry.wakeAtMs = Infinity;
      if (!state.records) this.#entries.delete(key);
    } else if (this.#hasTimers) this.#wakeBy(key, entry, wakeAtMs);
  }

  /** It starts at the wall clock, so that fences rise across restarts, but it never jumps with it. */
  #nowMs(): number {
    this.#wallOffsetMs ??= this.#clock.wallMs() - this.#clock.nowMs();
    return this.#wallOffsetMs + this.#clock.nowMs();
  }

  #add(key: string, lastFence: number): KeyInUse {
    const entry = {
      state: new KeyState({ lastFence }),
      listeners: new Map(),
      wakeAtMs: Infinity,
    };
    this.#entries.set(key, entry);
    return entry;
  }

  #wakeBy(key: string, entry: KeyInUse, atMs: number): void {
    if (entry.wakeAtMs <= atMs) return;
    entry.cancelWake?.();
    entry.wakeAtMs = atMs;
    entry.cancelWake = this.#clock.after(atMs - this.#nowMs(), () => {
      entry.wakeAtMs = Infinity;
      this.run(key, { type: 'tick' });
    });
  }
}
