import { KeyState } from '../../src/core/key-state.ts';
import { KEEP_IDLE_KEY_MS } from '../../src/core/limits.ts';
import { type Command, step } from '../../src/core/step.ts';
import type { Send } from '../../src/core/turn.ts';
import type { Cancel, Clock } from '../../src/leasing/runtime.ts';

export interface Listener {
  isLive(): boolean;
  receive(send: Send): void;
}

interface Entry {
  state: KeyState;
  listeners: Map<string, Listener>;
  wakeAtMs: number;
  cancelWake?: Cancel;
}

/** The rules over a `Map`: the keys of one `memory()`. */
export class MemoryKeys {
  readonly #entries = new Map<string, Entry>();
  readonly #clock: Clock;
  readonly #hasTimers: boolean;
  #wallOffsetMs: number | undefined;
  #sweepAtMs = 0;
  #lastListener = 0;

  /** Without timers, deadlines are met only when `run` is called. */
  constructor(clock: Clock, hasTimers: boolean) {
    this.#clock = clock;
    this.#hasTimers = hasTimers;
  }

  /** Gives the name to use as the listener's socket. */
  listen(key: string, listener: Listener): string {
    const name = String(++this.#lastListener);
    this.#entry(key).listeners.set(name, listener);
    return name;
  }

  unlisten(key: string, name: string): void {
    this.#entries.get(key)?.listeners.delete(name);
  }

  run(key: string, command: Command): void {
    const entry = this.#entry(key);
    const { state, listeners } = entry;
    const nowMs = this.#nowMs();
    const isLive = ({ socket }: { socket: string | null }) =>
      listeners.get(socket as string)?.isLive() ?? false;
    const { sends, wakeAtMs } = step(state, command, { nowMs, isLive });
    for (const send of sends) listeners.get(send.socket as string)?.receive(send);

    if (this.#hasTimers) this.#wakeBy(key, entry, wakeAtMs ?? (state.forgetAtMs as number), nowMs);
    else if (nowMs >= this.#sweepAtMs) {
      this.#sweepAtMs = nowMs + KEEP_IDLE_KEY_MS / 2;
      for (const each of [...this.#entries.keys()]) this.#wake(each);
    }
  }

  /** It starts at the wall clock, so that fences rise across restarts, but it never jumps with it. */
  #nowMs(): number {
    this.#wallOffsetMs ??= this.#clock.wallMs() - this.#clock.nowMs();
    return this.#wallOffsetMs + this.#clock.nowMs();
  }

  #entry(key: string): Entry {
    let entry = this.#entries.get(key);
    if (!entry) {
      entry = { state: new KeyState({ usedAtMs: this.#nowMs() }), listeners: new Map(), wakeAtMs: Infinity };
      this.#entries.set(key, entry);
    }
    return entry;
  }

  #wakeBy(key: string, entry: Entry, atMs: number, nowMs: number): void {
    if (entry.wakeAtMs <= atMs) return;
    entry.cancelWake?.();
    entry.wakeAtMs = atMs;
    entry.cancelWake = this.#clock.after(atMs - nowMs, () => {
      entry.wakeAtMs = Infinity;
      this.#wake(key);
    });
  }

  #wake(key: string): void {
    if ((this.#entry(key).state.forgetAtMs ?? Infinity) <= this.#nowMs()) this.#entries.delete(key);
    else this.run(key, { type: 'tick' });
  }
}
