import { KeyState } from '../../../src/core/key-state.ts';
import type { Send } from '../../../src/core/moves.ts';
import { report } from '../../../src/core/report.ts';
import { type Command, step } from '../../../src/core/step.ts';
import type { ReportListener } from '../../../src/leasing/locker.ts';
import type { Cancel, Clock } from '../../../src/leasing/runtime.ts';
import { KEEP_IDLE_KEY_MS } from '../../../src/protocol/limits.ts';

export interface Listener {
  /** The rules know each listener as a socket, by this name. */
  readonly name: string;
  isLive(): boolean;
  receive(send: Send): void;
}

interface Entry {
  state: KeyState;
  listeners: Map<string | null, Listener>;
  wakeAtMs: number;
  cancelWake?: Cancel;
}

/** The rules over a `Map`: the keys of one `memory()`. A key is kept only while someone holds it or waits, or it has records. */
export class MemoryKeys {
  readonly #entries = new Map<string, Entry>();
  readonly #watches = new Map<string, Set<ReportListener>>();
  readonly #clock: Clock;
  readonly #hasTimers: boolean;
  /** The last fence of any key. A key that was dropped starts above it, so its fences still rise. */
  #lastFence = 0;
  #wallOffsetMs: number | undefined;
  #sweepAtMs = 0;
  #lastName = 0;

  /** Without timers, deadlines are met only when `run` is called. */
  constructor(clock: Clock, hasTimers: boolean) {
    this.#clock = clock;
    this.#hasTimers = hasTimers;
  }

  newName(): string {
    return String(++this.#lastName);
  }

  /** Tells `listener` the key's report now, and after every change to a holder. */
  watch(key: string, listener: ReportListener): Cancel {
    listener(report(this.#entries.get(key)?.state ?? new KeyState(), this.#nowMs()));
    const listeners = this.#watches.get(key) ?? new Set();
    this.#watches.set(key, listeners.add(listener));
    return () => {
      if (listeners.delete(listener) && listeners.size === 0) this.#watches.delete(key);
    };
  }

  /** `from` gets the replies, and any notices for as long as it holds or waits. */
  run(key: string, command: Command, from?: Listener): void {
    const entry = this.#entries.get(key) ?? this.#add(key);
    const { state, listeners } = entry;
    const nowMs = this.#nowMs();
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
    } else if (this.#hasTimers) this.#wakeBy(key, entry, wakeAtMs, nowMs);
    if (nowMs < this.#sweepAtMs) return;
    // This drops the records that have ended, and the leases that no timer was there to end.
    this.#sweepAtMs = nowMs + KEEP_IDLE_KEY_MS;
    for (const each of [...this.#entries.keys()]) this.run(each, { type: 'tick' });
  }

  /** It starts at the wall clock, so that fences rise across restarts, but it never jumps with it. */
  #nowMs(): number {
    this.#wallOffsetMs ??= this.#clock.wallMs() - this.#clock.nowMs();
    return this.#wallOffsetMs + this.#clock.nowMs();
  }

  #add(key: string): Entry {
    const entry = {
      state: new KeyState({ lastFence: this.#lastFence }),
      listeners: new Map(),
      wakeAtMs: Infinity,
    };
    this.#entries.set(key, entry);
    return entry;
  }

  #wakeBy(key: string, entry: Entry, atMs: number, nowMs: number): void {
    if (entry.wakeAtMs <= atMs) return;
    entry.cancelWake?.();
    entry.wakeAtMs = atMs;
    entry.cancelWake = this.#clock.after(atMs - nowMs, () => {
      entry.wakeAtMs = Infinity;
      this.run(key, { type: 'tick' });
    });
  }
}
