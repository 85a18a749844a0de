import { MAX_IDS_PER_SOCKET } from '../../protocol/limits.ts';
import type { KeyRequest, LossReason, Message, Ref } from '../../protocol/messages.ts';
import type { Connector, Link, LinkEvents } from '../connector.ts';
import type { BackendContext } from '../context.ts';
import type { Cancel } from '../signal.ts';
import type { Counted } from './socket-budget.ts';

/** One sending of a request. A request that seems lost is sent again, and then any of its copies may be answered. */
export interface Copy {
  readonly ref: number;
  readonly link: KeyLink;
  readonly request: CopyListener;
  /** On the real clock, from which a lease's validity counts. */
  readonly sentAtMs: number;
  /** On the clock of `Liveness`. It is absent once the copy waits in the key's queue, since no reply is due then. */
  dueSinceMs: number | undefined;
  /** Whether it only asks if the key is there and busy, ahead of a wait on a link that cannot say `queued`. */
  readonly isTrial: boolean;
  /** Gives back its share of the budget. */
  readonly free: Cancel | undefined;
}

/** A `PendingRequest`, as its links see it. */
export interface CopyListener {
  received(copy: Copy, message: Message): void;
  /** The copy's link has closed, or has been found to lose messages. */
  linkFailed(copy: Copy, how: 'closed' | 'stalled'): void;
}

/** An `Acquisition`, as its links see it. */
export interface LinkUser {
  readonly id: string;
  readonly hasGrace: boolean;
  lost(reason: LossReason): void;
  /** Someone else is waiting for the key. With `stop`, the client must make no more grants of its own. */
  wanted(stop: boolean): void;
  /** This link can no longer tell it of a loss. */
  unlinked(link: KeyLink): void;
}

/** A `KeyClient` or its `Routes`, as a link sees them. */
export interface LinkOwner {
  readonly key: string;
  readonly context: BackendContext;
  /** A socket has closed or stalled, or has room for another user. */
  socketChanged?(socket: KeyLink, hasStalled?: boolean): void;
}

/**
 * - `own`: only one acquisition uses it. On the service, that means HTTP.
 * - `key socket`: a WebSocket to one key, which that key's acquisitions share.
 * - `all keys`: one acquisition's part of the one socket that `serve` offers for all keys.
 */
export type LinkKind = 'own' | 'key socket' | 'all keys';

/**
 * The client's end of one link: who uses it, and which requests are unanswered on it.
 *
 * A socket that has stalled takes no more requests, but stays open until its users have moved to another link.
 * If it was only slow, closing it first would cost a waiter its place, and start a holder's grace.
 */
export class KeyLink implements LinkEvents, Counted {
  readonly wire: Link;
  readonly isSocket: boolean;
  readonly users: LinkUser[] = [];
  isClosed = false;
  /** When it last brought a message, on the clock of `Liveness`. A pong does not count: even a stuck key's runtime sends one. */
  heardAtMs = -Infinity;
  idleSinceMs = 0;
  readonly #owner: LinkOwner;
  readonly #connector: Connector;
  readonly #isReusable: boolean;
  readonly #copies: Copy[] = [];
  #lastRef = 0;
  #pingedAtMs: number | undefined;
  #hasAnswered = false;
  #hasFailed = false;
  #isRetired = false;

  constructor(owner: LinkOwner, connector: Connector, kind: LinkKind) {
    this.#owner = owner;
    this.isSocket = kind !== 'own';
    this.#isReusable = kind === 'key socket';
    this.#connector = connector;
    this.wire = connector.connect(owner.key, this);
  }

  /** Until a socket has said something, a failure may mean that sockets do not work here at all. */
  get hasAnswered(): boolean {
    return this.#hasAnswered || !!this.wire.isProven;
  }

  get isUsable(): boolean {
    return !this.#hasFailed && !this.wire.isStale;
  }

  get hasRoom(): boolean {
    return this.#isReusable && !this.#isRetired && this.users.length < MAX_IDS_PER_SOCKET && this.isUsable;
  }

  get hasGrace(): boolean {
    return !this.#hasFailed && this.users.some((user) => user.hasGrace);
  }

  get isSpare(): boolean {
    return this.hasAnswered && this.#copies.length === 0 && !this.hasGrace;
  }

  join(user: LinkUser): void {
    if (this.users.push(user) === 1 && this.#isReusable) this.#owner.context.sockets?.setIdle(this, false);
  }

  /** Unless the user's business is settled, the key may still count it against the link, which then takes no new users. */
  leave(user: LinkUser, isSettled: boolean): void {
    const { context } = this.#owner;
    this.users.splice(this.users.indexOf(user), 1);
    this.#isRetired ||= !isSettled;
    if (this.users.length > 0) this.#owner.socketChanged?.(this);
    else if (this.hasRoom && context.runtime.sharesIo) {
      this.idleSinceMs = context.runtime.clock.nowMs();
      context.sockets?.setIdle(this, true);
      this.#owner.socketChanged?.(this);
    } else this.close();
  }

  /** Takes no new users, and closes once those that it has are gone. */
  retire(): void {
    this.#isRetired = true;
    if (this.users.length === 0) this.close();
  }

  send(
    request: CopyListener,
    message: KeyRequest,
    options: Pick<Copy, 'isTrial' | 'free'> & { retryUntilMs?: number },
  ): Copy {
    const { liveness, runtime } = this.#owner.context;
    const { isTrial, free, retryUntilMs } = options;
    const sentAtMs = runtime.clock.nowMs();
    const dueSinceMs = liveness.listeningMs(sentAtMs);
    const copy = { ref: ++this.#lastRef, link: this, request, sentAtMs, dueSinceMs, isTrial, free };
    this.#copies.push(copy);
    this.wire.send(copy.ref, message, retryUntilMs);
    return copy;
  }

  /** Stops listening for the copy's reply. */
  forget(copy: Copy): void {
    const at = this.#copies.indexOf(copy);
    if (at < 0) return;
    this.#copies.splice(at, 1);
    this.wire.cancel?.(copy.ref);
    copy.free?.();
  }

  /** No reply is due during a wait or a hold, so only pings can show that the link still works. */
  checkByPing(isHeartbeat: boolean): void {
    const { liveness } = this.#owner.context;
    if (this.#hasFailed || !this.wire.ping) return;
    if (this.#pingedAtMs !== undefined) {
      if (liveness.isLost(Math.max(this.#pingedAtMs, this.heardAtMs))) this.stall();
    } else if (isHeartbeat) {
      this.#pingedAtMs = liveness.listeningMs();
      this.wire.ping();
    }
  }

  /** The link has lost a message, while the backend answers elsewhere. */
  stall(): void {
    const { context, key } = this.#owner;
    this.#pingedAtMs = undefined;
    context.connector.refresh?.(key);
    if (this.isSocket) {
      this.#connector.refresh?.(key);
      if (!this.hasAnswered) context.sockets?.tested('hung');
      this.giveUp();
    }
    for (const copy of [...this.#copies]) copy.request.linkFailed(copy, 'stalled');
  }

  /** Sends nothing more on this socket. Any link of another kind stays, since it has no one connection under it. */
  giveUp(): void {
    if (!this.isSocket || this.#hasFailed) return;
    this.#hasFailed = true;
    this.#owner.context.sockets?.delete(this);
    this.#owner.socketChanged?.(this, true);
    for (const user of [...this.users]) user.unlinked(this);
  }

  close(): void {
    if (this.isClosed) return;
    this.isClosed = this.#hasFailed = true;
    this.wire.close(!this.#isRetired && this.users.length === 0);
    if (this.isSocket) {
      this.#owner.context.sockets?.delete(this);
      this.#owner.socketChanged?.(this);
    }
    for (const copy of [...this.#copies]) copy.request.linkFailed(copy, 'closed');
    for (const user of [...this.users]) user.unlinked(this);
  }

  onMessage(message: Message, ref?: Ref): void {
    if (this.isClosed) return;
    if (this.wire.ping) this.heardAtMs = this.#owner.context.liveness.listeningMs();
    this.#noteAnswer();
    if ('id' in message) {
      const user = this.users.find(({ id }) => id === message.id);
      if (message.status === 'lost') user?.lost(message.reason);
      else if (message.status === 'recall') user?.wanted(message.stop);
      else if ('wanted' in message && message.wanted) user?.wanted(false);
    }
    const copy = this.#copies.find((each) => each.ref === ref);
    copy?.request.received(copy, message);
  }

  onPong(): void {
    this.#pingedAtMs = undefined;
    this.#noteAnswer();
  }

  onClose(): void {
    if (this.isSocket && !this.hasAnswered && !this.isClosed) this.#owner.context.sockets?.tested('refused');
    this.close();
  }

  #noteAnswer(): void {
    if (this.isSocket && !this.#hasAnswered) this.#owner.context.sockets?.tested('works');
    this.#hasAnswered = true;
  }
}
