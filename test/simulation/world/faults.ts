import type { Chance } from './chance.ts';
import type { Timeline } from './timeline.ts';

/** Each kind of fault, and how likely it is to strike at each opportunity in an average storm. */
export const FAULT_RATES = {
  // For each HTTP request.
  'lost request': 0.03,
  'late request': 0.04,
  'repeated request': 0.05,
  'lost reply': 0.03,
  'late reply': 0.04,
  'reset connection': 0.04,
  'proxy error': 0.02,
  'overloaded key': 0.01,
  'unseen hang-up': 0.5,
  // For each frame.
  'broken socket': 0.015,
  'half-open socket': 0.01,
  'late frame': 0.03,
  // For each event at an object.
  hibernation: 0.2,
  restart: 0.01,
  'overlapping instances': 0.01,
  // For each write.
  'thrown write': 0.02,
  'failed commit': 0.01,
  'slow commit': 0.03,
  // For each report to the board.
  'failed report': 0.2,
  // For each alarm.
  'late alarm': 0.3,
  'double alarm': 0.2,
  // For each second.
  'paused client': 0.12,
  'killed client': 0.04,
  'silent network': 0.06,
  'service outage': 0.05,
  'server clock step': 0.1,
  'wall clock jump': 0.1,
  // For each machine.
  'clock drift': 0.7,
};

/** Faults that are no outage: each is shorter than `timeoutMs`, hits only sockets or old connections, or is only slow. */
export const MILD_FAULT_RATES = {
  // For each second.
  'refusing blip': 0.3,
  'silent blip': 0.3,
  'dead connections': 0.3,
  'hung handshakes': 0.1,
  'refused handshakes': 0.1,
  'sockets that throw': 0.1,
  'slow service': 0.15,
  'stalled client': 0.15,
  // For each frame.
  'broken socket': 0.015,
  'half-open socket': 0.01,
  'late frame': 0.03,
  // For each event at an object.
  hibernation: 0.2,
};

export type Fault = keyof typeof FAULT_RATES | keyof typeof MILD_FAULT_RATES;

/** Decides where faults strike: at random during a storm, or where a scenario says. */
export class Faults {
  readonly #timeline: Timeline;
  readonly #chance: Chance;
  #rates = new Map<Fault, number>();
  #script: { kind: Fault; about: RegExp; times: number; ms?: number }[] = [];
  #scriptedMs: number | undefined;

  constructor(timeline: Timeline, chance: Chance) {
    this.#timeline = timeline;
    this.#chance = chance;
  }

  /** Each storm has only some of the kinds, since with all at once the coarse ones hide the subtle. */
  startStorm(rates: Partial<Record<Fault, number>>): void {
    const share = this.#chance.pick([0.15, 0.4, 0.7, 1]);
    for (const [kind, rate] of Object.entries(rates)) {
      if (this.#chance.hits(share)) this.#rates.set(kind as Fault, rate * this.#chance.pick([0.5, 1, 3]));
    }
  }

  stop(): void {
    this.#rates.clear();
    this.#script = [];
  }

  /** Makes a fault strike the next messages or events that match. `ms` is how late, for those that delay. */
  plan(kind: Fault, about: RegExp, { times = 1, ms }: { times?: number; ms?: number } = {}): void {
    this.#script.push({ kind, about, times, ms });
  }

  strikes(kind: Fault, who: string, about = ''): boolean {
    const planned = this.#script.find(
      (each) => each.kind === kind && each.times > 0 && each.about.test(about),
    );
    const rate = this.#rates.get(kind);
    if (planned) planned.times--;
    else if (!rate || !this.#chance.hits(rate)) return false;
    this.#scriptedMs = planned?.ms;
    this.#timeline.count(`fault: ${kind}`);
    this.#timeline.note?.(who, `FAULT ${kind} ${about}`);
    return true;
  }

  /** How long the fault delays something, which is 0 unless it strikes. */
  delayMs(kind: Fault, mostMs: number, who: string, about = ''): number {
    if (!this.strikes(kind, who, about)) return 0;
    return this.#scriptedMs ?? this.#chance.span(mostMs / 200, mostMs);
  }
}
