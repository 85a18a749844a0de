import { Roster } from './roster.ts';

export type Cancel = () => void;

export interface Clock {
  /** A monotonic time. Every deadline is on this scale. */
  nowMs(): number;
  /** The time of day, for fences and for people. It may jump, so it must not measure a duration. */
  wallMs(): number;
  /** The timer does not keep the process alive. `Infinity` never fires. */
  after(ms: number, run: () => void): Cancel;
}

/** The clock, randomness and the process's lifetime. They are passed in, so that a simulation can supply its own. */
export interface Runtime {
  clock: Clock;
  randomBytes(length: number): Uint8Array;
  /** Keeps the process, or a Worker's request, alive until `work` settles. */
  keepAlive(work: Promise<unknown>): void;
  /** Whether calls may share a promise, a socket or a timer. A Worker's requests must not. */
  sharesIo?: boolean;
}

const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** It looks its globals up on each use, so that a test's fake timers drive it. */
export const systemClock: Clock = {
  nowMs() {
    return performance.now();
  },
  wallMs() {
    return Date.now();
  },
  after(ms, run) {
    if (ms === Infinity) return NOTHING;
    let cancelRest: Cancel | undefined;
    const timer = setTimeout(
      ms > LONGEST_TIMER_MS ? () => (cancelRest = systemClock.after(ms - LONGEST_TIMER_MS, run)) : run,
      Math.min(Math.max(0, Math.ceil(ms)), LONGEST_TIMER_MS),
    );
    (timer as { unref?(): void }).unref?.();
    return () => (cancelRest ? cancelRest() : clearTimeout(timer));
  },
};

export function systemRandomBytes(length: number): Uint8Array {
  return crypto.getRandomValues(new Uint8Array(length));
}

const ID_LENGTH = 24;
const ID_LETTERS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_';

/** Returns 144 random bits, in base64url. */
export function newId({ randomBytes }: Pick<Runtime, 'randomBytes'>): string {
  const codes: number[] = [];
  for (const byte of randomBytes(ID_LENGTH)) codes.push(ID_LETTERS.charCodeAt(byte % 64));
  return String.fromCharCode(...codes);
}

/** Doubles from `firstMs` up to `mostMs`, less up to half at random, so that clients spread out. */
export function backOffMs(runtime: Runtime, attempt: number, firstMs: number, mostMs: number): number {
  return Math.min(mostMs, firstMs * 2 ** attempt) * (1 - (runtime.randomBytes(1)[0] as number) / 512);
}

/** What the code below the public API needs of a signal. An `AbortSignal` is one, and so is an `Abort`. */
export type Signal = AbortSignal | Pick<Abort, 'aborted' | 'reason' | 'throwIfAborted' | 'listen'>;

type Reaction = (reason: unknown) => void;

const NOTHING: Cancel = () => {};

/** A controller and its signal in one. In Node, a real pair costs more than all the rest of a short hold. */
export class Abort {
  aborted = false;
  reason: unknown;
  #reactions: Roster<Reaction> | undefined;

  abort(reason?: unknown): void {
    if (this.aborted) return;
    this.aborted = true;
    this.reason = reason;
    for (const react of this.#reactions ?? []) react(reason);
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }

  listen(react: Reaction): Cancel {
    this.#reactions ??= new Roster();
    return this.#reactions.add(react);
  }
}

/** One listener serves all of a signal's reactions, since Node 20 prints a warning when it has more than ten. */
const reactions = new WeakMap<AbortSignal, Set<(reason: unknown) => void>>();

/** In a Worker with an older compatibility date, a listener's `this` is not the signal. */
function reactAll(event: Event): void {
  const signal = event.target as AbortSignal;
  for (const react of reactions.get(signal) ?? []) react(signal.reason);
}

/** Runs `react` when the signal aborts, or at once if it has. */
export function onAbort(signal: Signal | undefined, react: (reason: unknown) => void): Cancel {
  if (signal?.aborted) react(signal.reason);
  if (!signal || signal.aborted) return NOTHING;
  if ('listen' in signal) return signal.listen(react);
  const all = reactions.get(signal) ?? new Set();
  reactions.set(signal, all.add(react));
  if (all.size === 1) signal.addEventListener('abort', reactAll);
  return () => {
    if (all.delete(react) && all.size === 0) signal.removeEventListener('abort', reactAll);
  };
}

/** Rejects with the signal's reason if it aborts first. */
export function sleep(clock: Clock, ms: number, signal?: Signal): Promise<void> {
  return new Promise((resolve, reject) => {
    const cancel = clock.after(ms, () => {
      unlisten();
      resolve();
    });
    const unlisten = onAbort(signal, (reason) => {
      cancel();
      reject(reason);
    });
  });
}

/** How long a call whose time is up may still wait for the service's reply. */
export const FINAL_REPLY_MS = 250;

/**
 * Waits for a clean-up, so that the caller finds the key free afterwards. It does not wait long, because a
 * silent network must not hold up an abort. The clean-up goes on regardless.
 */
export async function waitBriefly(runtime: Runtime, cleanUp: Promise<unknown>): Promise<void> {
  runtime.keepAlive(cleanUp);
  await within(runtime.clock, FINAL_REPLY_MS, cleanUp);
}

/** Waits at most `ms` for the work, and returns whether it has ended by then, in any way. */
export function within(clock: Clock, ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const cancel = clock.after(ms, () => resolve(false));
    const end = () => {
      cancel();
      resolve(true);
    };
    work.then(end, end);
  });
}

/** A timer that several parties may ask for. It runs once, at the earliest time that any of them named. */
export class Timer {
  readonly #clock: Clock;
  readonly #run: () => void;
  #atMs = Infinity;
  #cancel: Cancel | undefined;

  constructor(clock: Clock, run: () => void) {
    this.#clock = clock;
    this.#run = run;
  }

  runWithin(ms: number): void {
    this.runBy(this.#clock.nowMs() + ms);
  }

  runBy(atMs: number): void {
    if (atMs >= this.#atMs) return;
    this.#cancel?.();
    this.#atMs = atMs;
    this.#cancel = this.#clock.after(atMs - this.#clock.nowMs(), () => {
      this.#atMs = Infinity;
      this.#run();
    });
  }

  cancel(): void {
    this.#cancel?.();
    this.#cancel = undefined;
    this.#atMs = Infinity;
  }
}
