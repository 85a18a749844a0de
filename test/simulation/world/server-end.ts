import { deserialize, serialize } from 'node:v8';
import type { ServerSocket } from '../../../src/server/key/key-sockets.ts';

export const [OPEN, CLOSED] = [1, 3];
const MAX_ATTACHMENT_BYTES = 16_384;

/** The object's end of a socket. The instance that accepts it fills in the handlers. */
export class ServerEnd implements ServerSocket {
  readonly name: string;
  readyState = OPEN;
  heardAtMs = 0;
  pingedAtMs: number | undefined;
  send!: (text: string) => void;
  onFrame: ((text: string) => void) | undefined;
  onClose: (() => void) | undefined;
  /** Puts a frame on the wire, past the output gate. */
  readonly transmit: (text: string) => void;
  /** Closes it with no event at this end. */
  readonly drop: () => void;
  #attachment = serialize(null);

  constructor(name: string, transmit: (text: string) => void, hangUp: () => void) {
    this.name = name;
    this.transmit = transmit;
    this.drop = () => {
      this.readyState = CLOSED;
      hangUp();
    };
  }

  serializeAttachment(attachment: unknown): void {
    const bytes = serialize(attachment);
    if (bytes.length > MAX_ATTACHMENT_BYTES) throw new Error('The attachment is too large');
    this.#attachment = bytes;
  }

  deserializeAttachment(): unknown {
    return deserialize(this.#attachment);
  }
}
