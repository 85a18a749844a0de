import { type Clock, sleep } from '../../../src/leasing/clock.ts';
import type { Cancel } from '../../../src/leasing/signal.ts';
import { EPOCH_MS, type Surroundings } from './surroundings.ts';

/** Two clocks may be twice this apart, which is still within the client's margin. */
export const MOST_DRIFT = 0.02;
const LATEST_TIMER_MS = 2;

/** One process, with clocks of its own. It can be paused and killed. */
export class Machine {
  readonly name: string;
  readonly clock: Clock;
  /** How fast its clocks run. It may be changed only before time starts to pass. */
  rate: number;
  /** Each ends one of its connections. */
  readonly connections = new Set<() => void>();
  timers = 0;
  sockets = 0;
  wallOffsetMs = 0;
  /** Until then, whatever it sends or is sent vanishes. */
  silentUntilMs = 0;
  /** Until then, a proxy answers its requests and handshakes with 503. */
  refusedUntilMs = 0;
  /** Until then, its new sockets fail in this way, while HTTP works. */
  socketFault: { kind: 'hang' | 'refuse' | 'throw'; untilMs: number } | undefined;
  /** Connections that were opened before this carry nothing any more, and neither end is told. */
  connectionsDiedAtMs = -Infinity;
  resumesAtMs = -Infinity;
  isDead = false;
  readonly #world: Surroundings;
  #backlog: { timers: (() => void)[]; input: (() => void)[] } | undefined;

  constructor(world: Surroundings, name: string) {
    const { timeline, chance, faults } = world;
    this.#world = world;
    this.name = name;
    this.rate = faults.strikes('clock drift', name) ? 1 + chance.between(-MOST_DRIFT, MOST_DRIFT) : 1;
    const uptimeMs = chance.between(0, 1e6);
    this.clock = {
      nowMs: () => uptimeMs + timeline.nowMs * this.rate,
      wallMs: () => Math.floor(EPOCH_MS + this.wallOffsetMs + timeline.nowMs * this.rate),
      after: (ms, run) => this.#after(ms, run),
    };
  }

  get isRunning(): boolean {
    return !this.isDead && !this.#backlog;
  }

  get isCutOff(): boolean {
    return this.#world.timeline.nowMs < this.silentUntilMs;
  }

  sleep(ms: number): Promise<void> {
    return sleep(this.clock, ms);
  }

  /** Runs now, or after the pause, or never. */
  deliver(run: () => void, kind: 'timers' | 'input' = 'input'): void {
    if (this.#backlog) this.#backlog[kind].push(run);
    else if (!this.isDead) run();
  }

  pause(ms: number): void {
    if (!this.isRunning) return;
    const { timeline, chance } = this.#world;
    const backlog = { timers: [], input: [] };
    this.#backlog = backlog;
    this.resumesAtMs = timeline.nowMs + ms;
    timeline.after(ms, () => {
      timeline.note?.(this.name, 'resumes');
      this.#backlog = undefined;
      // Which comes first depends on where in its loop the process stopped.
      for (const kind of chance.hits(0.5) ? (['timers', 'input'] as const) : (['input', 'timers'] as const)) {
        for (const run of backlog[kind]) timeline.after(0, () => this.deliver(run, kind));
      }
    });
  }

  /** Blocks the event loop again and again, with only a moment between. */
  stall(ms: number, times: number): void {
    for (let at = 0; at < times; at++) this.#world.timeline.after(at * (ms + 1), () => this.pause(ms));
  }

  kill(): void {
    this.isDead = true;
    for (const end of [...this.connections]) end();
  }

  #after(ms: number, run: () => void): Cancel {
    if (ms === Infinity) return () => {};
    const { timeline, chance } = this.#world;
    if (Number.isNaN(ms)) timeline.violate('drains', `${this.name} set a timer for NaN ms`);
    let isSet = true;
    const unset = () => {
      if (isSet) this.timers--;
      isSet = false;
    };
    const fire = () => {
      if (!isSet) return;
      unset();
      run();
    };
    this.timers++;
    const inMs = Math.max(1, Math.ceil(ms)) / this.rate + chance.between(0.001, LATEST_TIMER_MS);
    const cancel = timeline.after(inMs, () => this.deliver(fire, 'timers'));
    return () => {
      unset();
      cancel();
    };
  }
}
