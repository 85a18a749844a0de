import type { Failure, KeyRequest, Message, Ref } from '../protocol/messages.ts';
import type { Signal } from './signal.ts';

/** A way to reach keys. It only sends and receives: when to send again, and when to give up, is decided above it. */
export interface Connector {
  /** No event comes before this returns, or from inside a call of the link's methods. */
  connect(key: string, events: LinkEvents): Link;
  /** Opens a link that is sent the key's status now and after each change. Without one, a watch polls. */
  watch?(key: string, events: LinkEvents): Pick<Link, 'ping' | 'close'>;
  /** Asks the backend something harmless, on a new connection. It returns what went wrong, if anything did. */
  probe?(signal: Signal): Promise<Failure | undefined>;
  /** A reply from this key is overdue, so the next request must not use the connection that the last one did. */
  refresh?(key: string): void;
  close?(): unknown;
}

/** A way to one key. When it closes, the key drops its waiters and starts the grace of its holders. */
export interface Link {
  /** The longest wait that one request can ask for. */
  readonly longestWaitMs: number;
  /** Set if each request gets exactly one message, so that the key can say neither `queued` nor `lost`. */
  readonly onlyReplies?: boolean;
  /** Set once it should carry no more requests, as when its token is getting old. */
  readonly isStale?: boolean;
  /** Set if it is on a connection that has worked for other links. */
  readonly isProven?: boolean;
  /** Set until its connection has opened. Nothing that it was given has left this process until then. */
  readonly isUnopened?: boolean;
  /** A time on the client's clock that is known to have passed before the key granted the acquire. */
  readonly grantedAfterMs?: number | undefined;
  /** `retryUntilMs` comes with a renewal that nobody waits for, and is when the lease runs out. */
  send(ref: number, request: KeyRequest, retryUntilMs?: number): void;
  /** The reply to this request is no longer wanted. */
  cancel?(ref: number): void;
  ping?(): void;
  /** `isSettled` means that the key has confirmed that nothing holds or waits on this link. */
  close(isSettled: boolean): void;
}

export interface LinkEvents {
  /** A request that could not be delivered is answered with `unavailable`. A notice has no `ref`. */
  onMessage(message: Message, ref?: Ref): void;
  onPong(): void;
  /** The key no longer knows this link. It may be called more than once. */
  onClose(): void;
}

export interface Unreachable extends Failure {
  status: 'unavailable';
  /** When the pause ends that the other side asked for, on the monotonic clock. */
  retryAtMs?: number;
}

export function unreachable(message: string): Unreachable {
  return { status: 'unavailable', message };
}

export function isUnreachable(message: { status: string }): message is Unreachable {
  return message.status === 'unavailable' || message.status === 'internal';
}

/** Stands in for the reply to a request that was withdrawn, or whose client has closed. */
export const CLOSED = unreachable('The call is over.');
