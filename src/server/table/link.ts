import { ATTACHMENT_FORMAT, type Attachment, OPEN, type ServerSocket } from '../key/key-sockets.ts';
import type { SocketRights } from '../token.ts';

const CLOSED = 3;

/** The real socket under some links. */
export interface Carrier {
  readonly isOpen: boolean;
  readonly heardAtMs: number;
  readonly rights: SocketRights;
  /** The links that the table remembers, by their numbers. */
  readonly links: Map<number, Link>;
  send(link: Link, text: string): void;
  /** Tells the client that the server has closed this link. */
  closeLink(link: Link, code: number, reason: string): void;
  /** Closes the socket, whose waits the table has forgotten. */
  reset(): void;
}

/** One socket's part in one key. To the key's server it is a socket, and it is its own attachment. */
export class Link implements ServerSocket, Attachment {
  readonly carrier: Carrier;
  readonly number: number;
  readonly name: string;
  readonly key: string;
  heardAtMs: number;
  waiters: Attachment['waiters'] = [];
  isClosed = false;

  constructor(carrier: Carrier, number: number, name: string, key: string) {
    this.carrier = carrier;
    this.number = number;
    this.name = name;
    this.key = key;
    this.heardAtMs = carrier.heardAtMs;
  }

  get format(): number {
    return ATTACHMENT_FORMAT;
  }

  get untilMs(): number | undefined {
    return this.carrier.rights.untilMs;
  }

  get noHeadStart(): true | undefined {
    return this.carrier.rights.noHeadStart;
  }

  get readyState(): number {
    return this.carrier.isOpen && !this.isClosed ? OPEN : CLOSED;
  }

  send(text: string): void {
    if (!this.isClosed) this.carrier.send(this, text);
  }

  close(code: number, reason: string): void {
    this.carrier.closeLink(this, code, reason);
  }

  serializeAttachment(): void {}

  deserializeAttachment(): Attachment {
    return this;
  }
}
