import type { Cancel } from '../../../src/leasing/signal.ts';
import { Agenda, type Event } from './agenda.ts';

export class Violation extends Error {
  override readonly name = 'Violation';
}

export type Tally = Map<string, number>;

/** A run that takes this many events with no time passing is in a loop. */
const MOST_EVENTS_AT_ONCE = 100_000;

/** True time, which no part of the system can read, and the record of what happened in it. */
export class Timeline {
  nowMs = 0;
  readonly tally: Tally = new Map();
  readonly lines: string[] = [];
  /** Absent unless the run is traced, so that `note?.(...)` costs nothing. */
  readonly note: ((who: string, what: string) => void) | undefined;
  readonly #agenda = new Agenda();
  #failure: unknown;

  constructor(traced: boolean) {
    const note = (who: string, what: string) => {
      this.lines.push(`${(this.nowMs / 1000).toFixed(4).padStart(9)}  ${who.padEnd(12)} ${what}`);
    };
    this.note = traced ? note : undefined;
  }

  count(name: string): void {
    this.tally.set(name, (this.tally.get(name) ?? 0) + 1);
  }

  /** Ends the run after this event. It does not throw, since the code under test might catch that. */
  violate(check: string, detail: string): void {
    this.note?.('VIOLATION', `${check}: ${detail}`);
    this.#failure ??= new Violation(`${check}: ${detail}`);
  }

  crash = (error: unknown): void => {
    this.note?.('CRASH', String(error));
    this.#failure ??= error;
  };

  at(atMs: number, run: () => void): Cancel {
    const event: Event = { atMs: Math.max(atMs, this.nowMs), run };
    this.#agenda.add(event);
    return () => {
      event.run = undefined;
    };
  }

  after(ms: number, run: () => void): Cancel {
    return this.at(this.nowMs + ms, run);
  }

  /** Lets `ms` pass, or less if `isOver` comes true. Every promise that can settle does so between two events. */
  pass(ms: number, isOver = () => false): Promise<void> {
    const endMs = this.nowMs + ms;
    let eventsAtOnce = 0;
    return new Promise((resolve, reject) => {
      const advance = () => {
        if (this.#failure) return reject(this.#failure);
        if (isOver()) return resolve();
        const event = this.#agenda.take(endMs);
        if (!event) {
          this.nowMs = endMs;
          return resolve();
        }
        eventsAtOnce = event.atMs > this.nowMs ? 0 : eventsAtOnce + 1;
        if (eventsAtOnce > MOST_EVENTS_AT_ONCE)
          this.violate('drains', 'events follow each other without end');
        this.nowMs = event.atMs;
        try {
          event.run?.();
        } catch (error) {
          this.crash(error);
        }
        setImmediate(advance);
      };
      setImmediate(advance);
    });
  }

  /** Lets time pass until `work` settles. */
  async finish<T>(work: Promise<T>, withinMs = 3_600_000): Promise<T> {
    let settled = false;
    const settle = () => {
      settled = true;
    };
    work.then(settle, settle);
    await this.pass(withinMs, () => settled);
    if (!settled) throw new Violation(`drains: a call had not ended after ${withinMs} ms`);
    return work;
  }
}
