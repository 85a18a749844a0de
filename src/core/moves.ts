import type { LossReason, Message, Ref } from '../protocol/messages.ts';
import type { Address, Holder, KeyState, Waiter } from './key-state.ts';
import { endOfRecord, type Records } from './records.ts';

/** All that a step knows of the outside. */
export interface World {
  nowMs: number;
  /** Whether a grant sent there would reach anyone. */
  isLive(to: Address): boolean;
  /** How many waits and leases one socket may carry. Default: any number. */
  maxIdsPerSocket?: number;
}

export interface Change<T> {
  kind: 'put' | 'drop';
  item: T;
}

export interface Send {
  socket: string | null;
  /** Absent on a notice, which answers no request. */
  ref?: Ref;
  message: Message;
}

/** What the shell must do after a step: store the changes, only then send, and wake the key in time. */
export interface Effects {
  holders: Change<Holder>[];
  waiters: Change<Waiter>[];
  /** Whether `state.records` must be stored, in the same write as the holders. */
  recordsChanged: boolean;
  sends: Send[];
  wakeAtMs: number | null;
  /** The leases that ended against their holders' will, for the log. */
  losses: { holder: Holder; reason: LossReason }[];
}

/** The moves that the rules are made of. Each changes the state and records its effects together. */
export class Moves {
  readonly state: KeyState;
  readonly world: World;
  readonly effects: Effects = {
    holders: [],
    waiters: [],
    recordsChanged: false,
    sends: [],
    wakeAtMs: null,
    losses: [],
  };

  constructor(state: KeyState, world: World) {
    this.state = state;
    this.world = world;
  }

  reply(to: Address, message: Message): void {
    this.effects.sends.push({ socket: to.socket, ref: to.ref, message });
  }

  dequeue(waiter: Waiter): void {
    this.state.removeWaiter(waiter);
    this.effects.waiters.push({ kind: 'drop', item: waiter });
  }

  /** Sets one of the key's records, or deletes it. */
  record<Name extends keyof Records>(name: Name, record: Records[Name]): void {
    this.effects.recordsChanged ||= !!(record ?? this.state.records?.[name]);
    this.#replace(name, record);
  }

  #replace<Name extends keyof Records>(name: Name, record: Records[Name]): void {
    const records = { ...this.state.records, [name]: record };
    if (!record) delete records[name];
    this.state.records = Object.keys(records).length > 0 ? records : undefined;
  }

  /** This needs no write: whoever reads such a record again finds it ended too. */
  dropEndedRecords(): void {
    const { records } = this.state;
    if (!records) return;
    for (const [name, record] of Object.entries(records))
      if (endOfRecord(record) <= this.world.nowMs) this.#replace(name as keyof Records, undefined);
  }
}
