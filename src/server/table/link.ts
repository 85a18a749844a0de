import { ATTACHMENT_FORMAT, type Attachment, OPEN, type ServerSocket } from '../key/key-sockets.ts';
import type { SocketRights } from '../token.ts';

const CLOSED = 3;

/** The real socket under some links. */
export interface LinkedSocket {
  readonly isOpen: boolean;
  readonly heardAtMs: number;
  readonly rights: SocketRights;
  /** The links that the table remembers, by their numbers. */
  readonly links: Map<number, TableLink>;
  send(link: TableLink, text: string): void;
  /** Tells the client that the server has closed this link. */
  closeLink(link: TableLink, code: number, reason: string): void;
  /** Closes the socket, whose waits the table has forgotten. */
  reset(): void;
}

/** One socket's part in one key. To the key's server it is a socket, and it is its own attachment. */
export class TableLink implements ServerSocket, Attachment {
  readonly socket: LinkedSocket;
  readonly number: number;
  readonly name: string;
  readonly key: string;
  heardAtMs: number;
  waiters: Attachment['waiters'] = [];
  isClosed = false;

  constructor(socket: LinkedSocket, number: number, name: string, key: string) {
    this.socket = socket;
    this.number = number;
    this.name = name;
    this.key = key;
    this.heardAtMs = socket.heardAtMs;
  }

  get format(): number {
    return ATTACHMENT_FORMAT;
  }

  get untilMs(): number | undefined {
    return this.socket.rights.untilMs;
  }

  get noHeadStart(): true | undefined {
    return this.socket.rights.noHeadStart;
  }

  get readyState(): number {
    return this.socket.isOpen && !this.isClosed ? OPEN : CLOSED;
  }

  send(text: string): void {
    if (!this.isClosed) this.socket.send(this, text);
  }

  close(code: number, reason: string): void {
    this.socket.closeLink(this, code, reason);
  }

  serializeAttachment(): void {}

  deserializeAttachment(): Attachment {
    return this;
  }
}
