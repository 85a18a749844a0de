import type { Failure } from '../../protocol/messages.ts';
import { SERVICE_RESTART } from '../key/key-sockets.ts';
import type { Rights } from '../token.ts';
import type { KeyTable } from './key-table.ts';
import type { LinkedSocket, TableLink } from './link.ts';

/** A WebSocket, as the platform gives it. */
export interface HostSocket {
  /** About how much memory is taken by what was sent and has not left yet. */
  readonly unreadBytes: number;
  send(frames: string[]): void;
  close(code: number, reason: string): void;
  /** Ends the connection at once, and frees what was not sent. */
  drop(): void;
}

/** What the two kinds of socket share: pings, output that waits for the commit, and the end of their links. */
export abstract class TableSocket implements LinkedSocket {
  readonly links = new Map<number, TableLink>();
  readonly rights: Rights;
  isOpen = true;
  heardAtMs: number;
  protected readonly table: KeyTable;
  readonly #raw: HostSocket;
  readonly #maxUnreadBytes: number;
  #messages: string[] = [];
  #heldBytes = 0;
  #pongs = 0;
  #closeWith: [code: number, reason: string] | undefined;
  #isHeld = false;

  constructor(table: KeyTable, raw: HostSocket, rights: Rights, maxUnreadBytes: number) {
    this.table = table;
    this.#raw = raw;
    this.rights = rights;
    this.#maxUnreadBytes = maxUnreadBytes;
    this.heardAtMs = table.nowMs();
    table.sockets.add(this);
  }

  abstract send(link: TableLink, text: string): void;
  abstract closeLink(link: TableLink, code: number, reason: string): void;
  protected abstract read(data: string | ArrayBuffer): void;
  /** Returns the frames that carry one turn's messages. */
  protected abstract framesOf(messages: string[]): string[];

  received(data: string | ArrayBuffer): void {
    if (!this.isOpen) return;
    this.heardAtMs = this.table.nowMs();
    if (data !== 'ping') this.read(data);
    else if (this.#hold('pong')) this.#pongs++;
  }

  /** Hears that the socket has closed, from either end. */
  closed(): void {
    if (!this.isOpen) return;
    this.isOpen = false;
    this.table.sockets.delete(this);
    this.table.closeSoon(this.links.values());
  }

  reset(): void {
    this.links.clear();
    this.closed();
    this.#raw.close(SERVICE_RESTART, 'The service is stopping, or cannot use its storage. Connect again.');
  }

  protected queue(message: string): void {
    if (this.#hold(message)) this.#messages.push(message);
  }

  /** Closes the socket after what has been queued. */
  protected close(code: number, reason: string): void {
    if (this.#hold('')) this.#closeWith = [code, reason];
    this.closed();
  }

  /** Plans the sending of one more message, and returns whether it will be sent. */
  #hold(message: string): boolean {
    if (!this.isOpen) return false;
    this.#heldBytes += message.length;
    if (this.#heldBytes + this.#raw.unreadBytes > this.#maxUnreadBytes) {
      this.#messages = [];
      this.closed();
      this.#raw.drop();
      return false;
    }
    if (!this.#isHeld) this.table.journal.hold((failure) => this.#flush(failure));
    this.#isHeld = true;
    return true;
  }

  #flush(failure: Failure | undefined): void {
    const frames = this.framesOf(this.#messages);
    for (; this.#pongs > 0; this.#pongs--) frames.push('pong');
    this.#messages = [];
    this.#heldBytes = 0;
    this.#isHeld = false;
    if (!failure) this.#raw.send(frames);
    if (this.#closeWith) this.#raw.close(...this.#closeWith);
  }
}
