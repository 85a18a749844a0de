import type { Failure, KeyRequest, LossReason, Reply } from '../protocol/messages.ts';

export interface Unreachable extends Failure {
  status: 'unavailable';
  /**
   * `silent` means that all the time allowed was spent waiting for a reply, so none is left for a retry.
   * `stalled` means that only this connection failed, while the key answers on others.
   */
  kind?: 'silent' | 'stalled';
}

export type ChannelReply = Reply | Unreachable;

/** What a channel has to say besides its replies. */
export type Notice =
  | { type: 'queued'; position: number }
  /** The acquire is waiting, on a connection that cannot tell its position. */
  | { type: 'waiting' }
  | { type: 'lost'; reason: LossReason }
  /** The lease is on no socket, and a renewal would put it on one. */
  | { type: 'needs-socket' };

/** One acquisition's way to its key. */
export abstract class Channel {
  /** The longest wait that one request can ask for. The channel cuts a longer one down to this. */
  abstract readonly longestWaitMs: number;
  #listener: ((notice: Notice) => void) | undefined;
  #loss: Notice | undefined;

  /** It never rejects: a failure of the connection is a reply too. */
  abstract send(request: KeyRequest): Promise<ChannelReply>;

  /** `settled` means that the key has confirmed that this acquisition neither holds nor waits. */
  abstract close(settled: boolean): void;

  /** Replaces the listener. A loss can arrive before the grant is listening, so a new listener hears of it too. */
  onNotice(listener: (notice: Notice) => void): void {
    this.#listener = listener;
    if (this.#loss) listener(this.#loss);
  }

  notify(notice: Notice): void {
    if (notice.type === 'lost') this.#loss ??= notice;
    this.#listener?.(notice);
  }
}

/** A way to reach keys: sockets and HTTP, Durable Object stubs, a SQLite file or memory. */
export interface Transport {
  /** How long a call keeps trying after a failure. It is 0 where a retry could not help. */
  readonly timeoutMs: number;
  /** `id` is the acquisition's. A call that takes no lease, such as `status`, has none. */
  open(key: string, id?: string): Channel;
  /** Returns whether the other end answers. It never rejects. */
  probe(): Promise<boolean>;
  close(): void | Promise<void>;
}

export function unreachable(message: string, kind?: Unreachable['kind']): Unreachable {
  return { status: 'unavailable', message, kind };
}

/** The reply to a request whose channel or transport was closed before it was answered. */
export const CLOSED = unreachable('The call is over.', 'silent');

export function isUnreachable(reply: ChannelReply): reply is Unreachable {
  return reply.status === 'unavailable' || reply.status === 'internal';
}
