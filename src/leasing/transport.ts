import type { Failure, KeyRequest, LossReason, Reply, Terms } from '../protocol/messages.ts';
import type { ReportListener } from './locker.ts';
import type { Signal } from './runtime.ts';

export interface Unreachable extends Failure {
  status: 'unavailable';
  /**
   * `silent` means that the key said nothing for `timeoutMs`, though it was asked on fresh connections.
   * `stalled` means that only this connection failed, and nothing speaks against the key.
   */
  kind?: 'silent' | 'stalled';
  /** When the pause ends that the other side asked for, on the monotonic clock. */
  retryAtMs?: number;
}

export type ChannelReply = Reply | Unreachable;

/** What a channel has to say besides its replies. */
export type Notice =
  | { type: 'queued'; position: number }
  /** The acquire is waiting, and cannot tell its position. With `mayBeFree`, the key has not said that it is busy. */
  | { type: 'waiting'; mayBeFree?: boolean }
  | { type: 'lost'; reason: LossReason }
  /** Someone wants a key that this client keeps. With `stop`, it must make no more grants of its own. */
  | { type: 'recall'; stop: boolean }
  /** The lease is on no socket, and a renewal would put it on one. */
  | { type: 'needs-socket' };

/** One acquisition's way to its key. */
export abstract class Channel {
  /** The longest wait that one request can ask for. The channel cuts a longer one down to this. */
  abstract readonly longestWaitMs: number;
  /** A time on the client's clock that is known to have passed before the key answered the acquire. */
  declare grantedAfterMs?: number;
  #listener: ((notice: Notice) => void) | undefined;
  #loss: Notice | undefined;

  /**
   * It never rejects: a failure of the connection is a reply too. `dueAtMs` comes with a renewal that nobody is
   * waiting for, and is when the lease runs out. Such a renewal may be held back, to be sent with others.
   */
  abstract send(request: KeyRequest, dueAtMs?: number): Promise<ChannelReply>;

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
  /** How long a call keeps retrying after a failure. It is 0 where a pause could not help. */
  readonly timeoutMs: number;
  /** `id` and `terms` are the acquisition's. A call that takes no lease, such as `status`, has neither. */
  open(key: string, id?: string, terms?: Terms): Channel;
  /**
   * Pushes the key's report now and after each change, until it no longer can or the signal aborts; then it
   * resolves. Without it, a watch polls.
   */
  watch?(key: string, listener: ReportListener, signal: Signal): Promise<void>;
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
