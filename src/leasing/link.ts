import type { Failure, KeyRequest, LossReason, Reply } from '../core/messages.ts';

export interface Unreachable extends Failure {
  status: 'unavailable';
  /**
   * `silent`: the time allowed has been spent on waiting, so there is none left to try again.
   * `stalled`: only this connection failed, while the key answers on others.
   */
  kind?: 'silent' | 'stalled';
}

export type LineReply = Reply | Unreachable;

/** Carries the requests of one acquisition, or of one call, to its key. */
export interface Line {
  /** The longest wait that one request can ask for. The line cuts longer ones down to it. */
  readonly longestWaitMs: number;
  /** Resolves if the key says that this line's lease is lost. */
  readonly lost: Promise<LossReason>;
  /** Called when the lease is on no socket, and a renewal would put it on one. */
  onUntied?: () => void;
  /** Never rejects. `onQueued` has a position where the carrier can tell one. */
  send(request: KeyRequest, onQueued?: (position?: number) => void): Promise<LineReply>;
  /** `settled` says that the key has confirmed that the id neither holds nor waits. */
  close(settled: boolean): void;
}

/** A way to reach keys: sockets and HTTP, Durable Object stubs, a SQLite file or memory. */
export interface Link {
  /** How long a waiter whose connection broke may take to reconnect. */
  readonly reconnectMs: number;
  open(key: string, id?: string): Line;
  /** Whether the other end answers. Never rejects. */
  probe(): Promise<boolean>;
  close(): void | Promise<void>;
}

export function unreachable(message: string, kind?: Unreachable['kind']): Unreachable {
  return { status: 'unavailable', message, kind };
}

/** The reply to a request whose line or link was closed under it. */
export const OVER = unreachable('The call is over.', 'silent');

export function isUnreachable(reply: LineReply): reply is Unreachable {
  return reply.status === 'unavailable' || reply.status === 'internal';
}
