import { Roster } from './roster.ts';

/** Stops a timer, or removes a listener. */
export type Cancel = () => void;

/** What the code below the public API needs of a signal. An `AbortSignal` is one, and so is an `Abort`. */
export type Signal = AbortSignal | Pick<Abort, 'aborted' | 'reason' | 'throwIfAborted' | 'listen'>;

type Reaction = (reason: unknown) => void;

export const NOTHING: Cancel = () => {};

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
const reactions = new WeakMap<AbortSignal, Set<Reaction>>();

/** In a Worker with an older compatibility date, a listener's `this` is not the signal. */
function reactAll(event: Event): void {
  const signal = event.target as AbortSignal;
  for (const react of reactions.get(signal) ?? []) react(signal.reason);
}

/** Runs `react` when the signal aborts, or at once if it has. */
export function onAbort(signal: Signal | undefined, react: Reaction): Cancel {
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
