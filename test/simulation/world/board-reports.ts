import type { KeyState } from '../../../src/core/key-state.ts';
import type { Effects } from '../../../src/core/moves.ts';
import type { Cancel } from '../../../src/leasing/signal.ts';
import { Reporter } from '../../../src/server/board/reporter.ts';
import type { KeyWatcher } from '../../../src/server/key/key-server.ts';
import type { Surroundings } from './surroundings.ts';

const BOARD_TIMEOUT_MS = 5000;

interface ReportedKey {
  readonly world: Surroundings;
  readonly key: string;
}

/** The real reporter, whose steps and alarms mix with the key's own, before a board that only says yes or no. */
export class BoardReports implements KeyWatcher {
  /** Timers and reports under way. Each counts until the step that it leads to is over. */
  pending = 0;
  readonly #object: ReportedKey;
  readonly #reporter: Reporter;

  constructor(object: ReportedKey, tick: () => void) {
    this.#object = object;
    const after = (ms: number, run: () => void) => this.#after(ms, run);
    this.#reporter = new Reporter({ key: object.key, tick, after, send: () => this.#send() });
  }

  stepped(state: KeyState, effects: Effects, nowMs: number): number {
    return this.#reporter.stepped(state, effects, nowMs);
  }

  refused(): void {}

  #send(): Promise<boolean> {
    const { world, key } = this.#object;
    const failsAfterMs = world.faults.delayMs('failed report', BOARD_TIMEOUT_MS, key);
    world.timeline.count('object: reported to the board');
    return new Promise((resolve) => this.#after(1 + failsAfterMs, () => resolve(failsAfterMs === 0)));
  }

  #after(ms: number, run: () => void): Cancel {
    const { timeline } = this.#object.world;
    this.pending++;
    const end = () => {
      if (cancels.length > 0) this.pending--;
      for (const cancel of cancels.splice(0)) cancel();
    };
    const cancels = [timeline.after(ms, run), timeline.after(ms, end)];
    return end;
  }
}
