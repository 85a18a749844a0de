import { toBatches } from '../../protocol/batch.ts';
import { key as keyField } from '../../protocol/fields.ts';
import { readFrame } from '../../protocol/frames.ts';
import { MAX_BATCH_MESSAGES } from '../../protocol/limits.ts';
import { LockError } from '../../protocol/lock-error.ts';
import type { Failure } from '../../protocol/messages.ts';
import { isRecord } from '../../protocol/schema.ts';
import { checkKey } from '../http/access.ts';
import type { Rights } from '../token.ts';
import type { KeyTable } from './key-table.ts';
import { MAX_UNREAD_BYTES_FOR_ALL } from './limits.ts';
import type { TableLink } from './link.ts';
import { type HostSocket, TableSocket } from './table-socket.ts';

const BAD_FRAME: Failure = {
  status: 'invalid',
  message: `A frame must be "ping", or a JSON array of 1 to ${MAX_BATCH_MESSAGES} messages, as text.`,
};
const BAD_LINK: Failure = {
  status: 'invalid',
  message: 'A message must be an object whose link is a whole number.',
};

/** One socket for all of a client's keys. Each message names a link, which stands for one key's own socket. */
export class SocketForAll extends TableSocket {
  constructor(table: KeyTable, raw: HostSocket, rights: Rights) {
    super(table, raw, rights, MAX_UNREAD_BYTES_FOR_ALL);
  }

  send({ number }: TableLink, text: string): void {
    this.queue(`{"link":${number},${text.slice(1)}`);
  }

  closeLink(link: TableLink): void {
    link.isClosed = true;
    this.links.delete(link.number);
    this.table.closeSoon([link]);
    this.#sayClosed(link.number);
  }

  protected read(data: string | ArrayBuffer): void {
    if (data === 'pong') return;
    const messages = messagesIn(data);
    if (!messages) this.queue(JSON.stringify(BAD_FRAME));
    for (const message of messages ?? []) {
      if (!this.isOpen) return;
      if (isRecord(message) && Number.isSafeInteger(message.link)) this.#readMessage(message);
      else this.queue(JSON.stringify({ ref: refIn(message), ...BAD_LINK }));
    }
  }

  protected framesOf(messages: string[]): string[] {
    return toBatches(messages);
  }

  #readMessage({ link, ...frame }: Record<string, unknown>): void {
    const number = link as number;
    if (frame.op === 'close') {
      // The token's prefix was checked for the key of every link that exists.
      const known = this.links.get(number);
      if (known && known.key === frame.key) this.table.close(known);
      return;
    }
    const isWatch = frame.op === 'watch';
    const refusal =
      this.#checkKey(frame.key) ??
      this.table.receive(this, number, frame.key as string, isWatch ? undefined : frame, frame);
    if (!refusal) return;
    this.queue(JSON.stringify({ link, ref: refIn(frame), ...refusal }));
    if (isWatch && !this.links.has(number)) this.#sayClosed(number);
  }

  #checkKey(key: unknown): Failure | undefined {
    try {
      checkKey(this.rights, keyField.read(key, 'key'));
      return undefined;
    } catch (error) {
      if (!(error instanceof LockError)) throw error;
      return { status: error.code as Failure['status'], message: error.message };
    }
  }

  #sayClosed(link: number): void {
    this.queue(JSON.stringify({ link, status: 'closed' }));
  }
}

function messagesIn(data: string | ArrayBuffer): unknown[] | undefined {
  try {
    const json: unknown = typeof data === 'string' && JSON.parse(data);
    return Array.isArray(json) && json.length > 0 && json.length <= MAX_BATCH_MESSAGES ? json : undefined;
  } catch {
    return undefined;
  }
}

/** Returns the message's `ref`, if it has a usable one. */
function refIn(message: unknown): unknown {
  return isRecord(message) ? readFrame({ ref: message.ref }, '', String).ref : undefined;
}
