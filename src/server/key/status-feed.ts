import type { KeyState } from '../../core/key-state.ts';
import type { Effects } from '../../core/moves.ts';
import { report } from '../../core/report.ts';
import type { Clock } from '../../leasing/clock.ts';
import { MAX_SILENCE_MS, MAX_WATCHES } from '../../protocol/limits.ts';
import type { Failure } from '../../protocol/messages.ts';
import { duration } from '../../protocol/text.ts';
import { TOKEN_EXPIRED } from '../token.ts';
import { SECRET_REMOVED } from './admission.ts';
import type { KeySockets } from './key-sockets.ts';

/** The changes within this time after a push go out as one, so that a busy key does not spend itself on watches. */
export const PUSH_PAUSE_MS = 100;

const SILENT: Failure = {
  status: 'timeout',
  message: `This watch was silent for ${duration(MAX_SILENCE_MS)}. Send "ping" every few seconds.`,
};

const FULL: Failure = {
  status: 'queue_full',
  message: `The key already has ${MAX_WATCHES} watches. Share one among the readers in each process.`,
};

interface Key {
  state: KeyState;
  sockets: KeySockets;
}

/** Pushes a key's status to the sockets that watch it. It stores nothing, and sets no timer while the key is quiet. */
export class StatusFeed {
  readonly #clock: Pick<Clock, 'after'>;
  readonly #tick: () => void;
  #isPaused = false;
  #isBehind = false;

  /** `tick` must step the key, so that `stepped` is called. */
  constructor(clock: Pick<Clock, 'after'>, tick: () => void) {
    this.#clock = clock;
    this.#tick = tick;
  }

  /** Starts a watch on the socket with this name, or refuses it. */
  add(name: string, { state, sockets }: Key, nowMs: number): void {
    if (sockets.watches.size >= MAX_WATCHES) dropLapsed(sockets, sockets.watches, nowMs);
    if (sockets.watches.size >= MAX_WATCHES) sockets.endWatch(name, FULL);
    else {
      sockets.startWatch(name);
      push({ state, sockets }, [name], nowMs);
    }
  }

  stepped(key: Key, effects: Effects, nowMs: number): void {
    if (key.sockets.watches.size === 0) return;
    // A renewal is stored too, but it changes no holder.
    this.#isBehind ||= effects.holders.some(
      ({ kind, item }) => kind === 'drop' || item.grantedAtMs === nowMs,
    );
    if (!this.#isBehind || this.#isPaused) return;
    push(key, [...key.sockets.watches], nowMs);
    this.#isBehind = false;
    this.#isPaused = true;
    this.#clock.after(PUSH_PAUSE_MS, () => {
      this.#isPaused = false;
      if (this.#isBehind) this.#tick();
    });
  }
}

function push({ state, sockets }: Key, names: string[], nowMs: number): void {
  dropLapsed(sockets, names, nowMs);
  const remaining = names.filter((name) => sockets.watches.has(name));
  sockets.sendToAll(remaining, { status: 'ok', ...report(state, nowMs) });
}

/** Ends the watches that may hear no more. Those that are silent must go, or what they do not read would pile up. */
function dropLapsed(sockets: KeySockets, names: Iterable<string>, nowMs: number): void {
  for (const name of names) {
    if ((sockets.untilMsOf(name) ?? Infinity) <= nowMs) sockets.endWatch(name, TOKEN_EXPIRED);
    else if (sockets.hasLostSecret(name, nowMs)) sockets.endWatch(name, SECRET_REMOVED);
    else if (!sockets.isLive(name, nowMs)) sockets.endWatch(name, SILENT);
    else sockets.closeIfUnchecked(name, nowMs);
  }
}
