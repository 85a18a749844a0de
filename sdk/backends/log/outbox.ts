import { KEEP_IDLE_KEY_MS } from '../../../src/protocol/limits.ts';
import type { KeyRequest } from '../../../src/protocol/messages.ts';
import { writeCommand } from './format.ts';
import type { StoreChannel } from './log-link.ts';

const MAX_LINE_BYTES = 65_536;

/** A request on its way to the log, or with no request, the end of its channel. */
export interface Letter {
  channel: StoreChannel;
  ref?: number;
  request?: KeyRequest;
  text: string;
  /** Whether the key has refused it once already. */
  isRepeat?: boolean;
}

/** What one exchange carries. */
export interface Batch {
  letters: Letter[];
  /** The requests for status. They are answered from the replica, and never reach the log. */
  lookers: Letter[];
  /** The sessions that are owed a ring. */
  rings: string[];
  writes: boolean;
  keepMs: number;
}

/** What a client has yet to send to one log. Whatever gathers during an exchange shares the next. */
export class Outbox {
  #letters: Letter[] = [];
  readonly #lookers: Letter[] = [];
  readonly #rings = new Set<string>();
  #due: 'read' | 'write' | undefined;
  #longestLeaseMs = 0;

  get isDue(): boolean {
    return this.#due !== undefined;
  }

  /** Asks for an exchange. A write adds a line even if there is no command to put in it. */
  want(kind: 'read' | 'write'): void {
    if (this.#due !== 'write') this.#due = kind;
  }

  request(channel: StoreChannel, ref: number, request: KeyRequest): void {
    this.add({ channel, ref, request, text: writeCommand([channel.number, ref, request]) });
  }

  end(channel: StoreChannel): void {
    this.add({ channel, text: writeCommand([channel.number]) });
  }

  add(letter: Letter): void {
    const isLooker = letter.request?.op === 'status';
    (isLooker ? this.#lookers : this.#letters).push(letter);
    this.want(isLooker ? 'read' : 'write');
  }

  /** Keeps letters for the next line, without asking for one. */
  putBack(letters: Letter[]): void {
    this.#letters.unshift(...letters);
  }

  ring(session: string): void {
    this.#rings.add(session);
    this.want('read');
  }

  /** Notes that a lease of this client's may last this long after any line that it writes. */
  expectLease(ms: number): void {
    this.#longestLeaseMs = Math.max(this.#longestLeaseMs, ms);
  }

  forgetLeases(): void {
    this.#longestLeaseMs = 0;
  }

  take(): Batch {
    const writes = this.#due === 'write';
    const rings = [...this.#rings];
    this.#rings.clear();
    const letters = writes ? this.#takeLetters(() => true) : [];
    this.#due = writes && this.#letters.length > 0 ? 'write' : undefined;
    return { letters, lookers: this.#lookers.splice(0), rings, writes, keepMs: this.#keepMs };
  }

  /** Takes only the letters that cannot wait for the exchange under way, if there are any. */
  takeUrgent(isUrgent: (letter: Letter) => boolean): Batch | undefined {
    const letters = this.#takeLetters(isUrgent);
    if (letters.length === 0) return undefined;
    // A read will do for whatever else wanted an exchange, since these letters make a line.
    if (this.#letters.length === 0)
      this.#due = this.#lookers.length + this.#rings.size > 0 ? 'read' : undefined;
    return { letters, lookers: [], rings: [], writes: true, keepMs: this.#keepMs };
  }

  get #keepMs(): number {
    return Math.ceil(this.#longestLeaseMs) + KEEP_IDLE_KEY_MS;
  }

  #takeLetters(wanted: (letter: Letter) => boolean): Letter[] {
    const taken: Letter[] = [];
    const left: Letter[] = [];
    let bytes = 0;
    for (const letter of this.#letters) {
      const isTaken = bytes < MAX_LINE_BYTES && wanted(letter);
      (isTaken ? taken : left).push(letter);
      if (isTaken) bytes += letter.text.length;
    }
    this.#letters = left;
    return taken;
  }
}
