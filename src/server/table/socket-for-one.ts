import { readFrame } from '../../protocol/frames.ts';
import { MAX_MESSAGE_BYTES } from '../../protocol/limits.ts';
import { isRecord } from '../../protocol/schema.ts';
import { fitsBytes } from '../../protocol/text.ts';
import { MAX_UNREAD_BYTES, NORMAL_CLOSURE } from '../key/key-sockets.ts';
import type { Rights } from '../token.ts';
import type { KeyTable } from './key-table.ts';
import type { TableLink } from './link.ts';
import { type HostSocket, TableSocket } from './table-socket.ts';

const ONLY_LINK = 0;

/** A key's own socket. It is one link, so it costs its key nothing while it is idle. */
export class SocketForOne extends TableSocket {
  readonly #key: string;

  constructor(table: KeyTable, raw: HostSocket, rights: Rights, key: string) {
    super(table, raw, rights, MAX_UNREAD_BYTES);
    this.#key = key;
  }

  watch(): void {
    const refusal = this.table.receive(this, ONLY_LINK, this.#key, undefined, {});
    if (!refusal) return;
    this.queue(JSON.stringify(refusal));
    this.close(NORMAL_CLOSURE, refusal.status);
  }

  send(_link: TableLink, text: string): void {
    this.queue(text);
  }

  closeLink(_link: TableLink, code: number, reason: string): void {
    this.close(code, reason);
  }

  protected read(data: string | ArrayBuffer): void {
    const message = objectIn(data);
    const refusal = this.table.receive(this, ONLY_LINK, this.#key, message ?? data, message ?? {});
    if (refusal) this.queue(JSON.stringify({ ref: readFrame(data, this.#key, String).ref, ...refusal }));
  }

  protected framesOf(messages: string[]): string[] {
    return messages;
  }
}

/** Returns nothing for any other frame. The key's server reads that itself, and says what is wrong with it. */
function objectIn(data: string | ArrayBuffer): Record<string, unknown> | undefined {
  try {
    const json: unknown = typeof data === 'string' && fitsBytes(data, MAX_MESSAGE_BYTES) && JSON.parse(data);
    return isRecord(json) ? json : undefined;
  } catch {
    return undefined;
  }
}
