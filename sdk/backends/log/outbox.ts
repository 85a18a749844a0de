import { KEEP_IDLE_KEY_MS } from '../../../src/protocol/limits.ts';
import type { KeyRequest } from '../../../src/protocol/messages.ts';
import { writeCommand } from './format.ts';
import type { LogLink } from './log-link.ts';
import { mayNeedNoEntry, recordMsOf } from './records.ts';

const MAX_ENTRY_BYTES = 65_536;

/** A request on its way to the log, or with no request, the end of its link. */
export interface Outgoing {
  link: LogLink;
  ref?: number;
  request?: KeyRequest;
  text: string;
  /** Whether the key has refused it once already. */
  isRepeat?: boolean;
  /** Whether a read has failed to answer it. */
  needsEntry?: boolean;
}

/** What one exchange carries. */
export interface Batch {
  messages: Outgoing[];
  /** The requests that may be answered from the replica, with no entry in the log. */
  inspections: Outgoing[];
  /** The sessions that are owed a notification. */
  toNotify: string[];
  writes: boolean;
  /** How long the log must last for this client's leases. */
  keepMs: number;
  /** How much longer it must last for the records that this client's requests may leave. */
  recordsMs: number;
}

/** What a client has yet to send to one log. Whatever gathers during an exchange shares the next. */
export class Outbox {
  #messages: Outgoing[] = [];
  readonly #inspections: Outgoing[] = [];
  readonly #toNotify = new Set<string>();
  #due: 'read' | 'write' | undefined;
  #longestLeaseMs = 0;
  #longestRecordMs = 0;

  get isDue(): boolean {
    return this.#due !== undefined;
  }

  /** Asks for an exchange. A write adds an entry even if there is no command to put in it. */
  want(kind: 'read' | 'write'): void {
    if (this.#due !== 'write') this.#due = kind;
  }

  request(link: LogLink, ref: number, request: KeyRequest): void {
    this.add({ link, ref, request, text: writeCommand([link.number, ref, request]) });
  }

  end(link: LogLink): void {
    this.add({ link, text: writeCommand([link.number]) });
  }

  add(message: Outgoing): void {
    const isInspection = !message.needsEntry && mayNeedNoEntry(message.request);
    (isInspection ? this.#inspections : this.#messages).push(message);
    this.want(isInspection ? 'read' : 'write');
  }

  /** Keeps messages for the next entry, without asking for one. */
  putBack(messages: Outgoing[]): void {
    this.#messages.unshift(...messages);
  }

  notify(session: string): void {
    this.#toNotify.add(session);
    this.want('read');
  }

  /** Notes that a lease of this client's may last this long after any entry that it writes. */
  expectLease(ms: number): void {
    this.#longestLeaseMs = Math.max(this.#longestLeaseMs, ms);
  }

  /** Notes that a record may last this long after such a lease, or after any entry. */
  expectRecord(ms: number): void {
    this.#longestRecordMs = Math.max(this.#longestRecordMs, ms);
  }

  forgetLeases(): void {
    this.#longestRecordMs = 0;
    this.#longestLeaseMs = 0;
  }

  take(): Batch {
    const writes = this.#due === 'write';
    const toNotify = [...this.#toNotify];
    this.#toNotify.clear();
    const messages = writes ? this.#takeMessages(() => true) : [];
    this.#due = writes && this.#messages.length > 0 ? 'write' : undefined;
    return { messages, inspections: this.#inspections.splice(0), toNotify, writes, ...this.#keep(messages) };
  }

  /** Takes only the messages that cannot wait for the exchange under way, if there are any. */
  takeUrgent(isUrgent: (message: Outgoing) => boolean): Batch | undefined {
    const messages = this.#takeMessages(isUrgent);
    if (messages.length === 0) return undefined;
    // A read will do for whatever else wanted an exchange, since these messages make an entry.
    if (this.#messages.length === 0)
      this.#due = this.#inspections.length + this.#toNotify.size > 0 ? 'read' : undefined;
    return { messages, inspections: [], toNotify: [], writes: true, ...this.#keep(messages) };
  }

  #keep(messages: Outgoing[]): Pick<Batch, 'keepMs' | 'recordsMs'> {
    const recordsMs = messages.map(({ request }) => (request ? recordMsOf(request) : 0));
    return {
      keepMs: Math.ceil(this.#longestLeaseMs) + KEEP_IDLE_KEY_MS,
      recordsMs: Math.ceil(Math.max(this.#longestRecordMs, ...recordsMs)),
    };
  }

  #takeMessages(wanted: (message: Outgoing) => boolean): Outgoing[] {
    const taken: Outgoing[] = [];
    const left: Outgoing[] = [];
    let bytes = 0;
    for (const message of this.#messages) {
      const isTaken = bytes < MAX_ENTRY_BYTES && wanted(message);
      (isTaken ? taken : left).push(message);
      if (isTaken) bytes += message.text.length;
    }
    this.#messages = left;
    return taken;
  }
}
