import type { Cancel } from '../../../src/leasing/signal.ts';
import type { Ledger } from '../checks/ledger.ts';
import type { Turn } from '../checks/turn.ts';
import { Instance, type InstanceHost } from './instance.ts';
import type { Machine } from './machine.ts';
import type { Surroundings } from './surroundings.ts';

const ALARM_RETRY_MS = 2000;

/** What the platform keeps of one Durable Object: its durable rows, its alarm, and which instance is current. */
export class KeyObject implements InstanceHost {
  readonly world: Surroundings;
  readonly key: string;
  readonly ledger: Ledger;
  rows = new Map<string, string>();
  alarmAtMs: number | null = null;
  readonly #machine: Machine;
  #current: Instance | undefined;
  #lives = 0;
  #cancelAlarm: Cancel | undefined;

  constructor(world: Surroundings, machine: Machine, key: string, ledger: Ledger) {
    this.world = world;
    this.#machine = machine;
    this.key = key;
    this.ledger = ledger;
  }

  get instance(): Instance {
    this.#current ??= new Instance(this, `${this.#machine.name}/${this.key}.${++this.#lives}`);
    return this.#current;
  }

  nowMs(): number {
    return this.#machine.clock.wallMs();
  }

  isCurrent(instance: Instance): boolean {
    return instance === this.#current;
  }

  restart(): void {
    this.#current?.reset();
  }

  /** The next event starts another instance, whether or not this one knows. */
  retire(instance: Instance): void {
    if (!this.isCurrent(instance)) return;
    this.#current = undefined;
    this.ledger.restarted();
    // An alarm whose handler was cut short is run again.
    this.#arm(ALARM_RETRY_MS);
  }

  commit(turn: Turn, rows: Map<string, string> | undefined, changesAlarm: boolean): void {
    this.rows = rows ?? this.rows;
    this.ledger.record(turn);
    if (!changesAlarm) return;
    this.alarmAtMs = turn.alarmAtMs;
    this.#arm(0);
  }

  #arm(leastMs: number): void {
    const { timeline, faults } = this.world;
    this.#cancelAlarm?.();
    if (this.alarmAtMs === null) return;
    const who = `${this.#machine.name}/${this.key}`;
    const dueInMs = Math.max(leastMs, (this.alarmAtMs - this.nowMs() + 1) / this.#machine.rate);
    this.#cancelAlarm = timeline.after(dueInMs + faults.delayMs('late alarm', 60_000, who), () => {
      this.instance.alarm(false);
      const againMs = faults.delayMs('double alarm', 5000, who);
      if (againMs > 0) timeline.after(againMs, () => this.instance.alarm(true));
    });
  }
}
