import { MAX_ROUTER_KEYS } from '../../protocol/limits.ts';
import {
  type Failure,
  isFailure,
  type KeyRequest,
  type Message,
  type Reply,
} from '../../protocol/messages.ts';
import { CLOSED, isUnreachable, unreachable } from '../connector.ts';
import type { BackendContext } from '../context.ts';
import { waitRanOut } from '../errors.ts';
import type { Copy, CopyListener, KeyLink } from '../links/key-link.ts';
import { type Cancel, onAbort } from '../signal.ts';
import { Patience, type SendOptions } from './patience.ts';
import type { Retried } from './retry.ts';
import type { Admitted } from './window.ts';

export interface TimedReply {
  reply: Reply;
  /** When the copy that was answered was sent, or some earlier time. */
  sentAtMs: number;
  /** Whether some other copy may have taken effect, or still may. */
  inDoubt: boolean;
}

/** Where a copy is to go. `free` gives back what it takes of the budget for connections. */
export interface Route {
  link: KeyLink;
  free?: Cancel;
}

/** An `Acquisition`, as its requests see it. */
export interface Sender {
  readonly context: BackendContext;
  /** Returns nothing if the request must wait in the client. It is dispatched again when it may go. */
  route(request: PendingRequest): Route | undefined;
  /** The key has tied the acquisition to this link. */
  confirmed(link: KeyLink): void;
  /** The request's copy has been answered or given up, or the request is over. */
  movedOn(request: PendingRequest): void;
}

/**
 * One request, from its first sending to its final reply. It goes through the window to a link. If it fails, it waits in
 * the back-off. If it seems lost, another copy is sent, which the id in it makes safe.
 */
export class PendingRequest implements CopyListener, Admitted, Retried {
  /** It never rejects: a failure is a reply too. */
  readonly answer: Promise<TimedReply>;
  readonly message: KeyRequest;
  readonly patience: Patience;
  readonly isForHolder: boolean;
  readonly weight: number;
  isOver = false;
  /** Set after a socket has failed it. HTTP then tells a wrong token, or a network without sockets, from an outage. */
  avoidsSocket = false;
  protected readonly acquisition: Sender;
  protected readonly context: BackendContext;
  protected readonly options: SendOptions;
  protected readonly startedAtMs: number;
  /** The copies that may still be answered. */
  protected copies: Copy[] = [];
  /** The copy whose reply is awaited. It is absent while the request waits in the client. */
  protected latest: Copy | undefined;
  /** How many copies may have reached the key. */
  protected sent = 0;
  /** How many copies have seemed lost since the key's last answer. */
  protected resends = 0;
  #inWindow: 'no' | 'waiting' | 'admitted' = 'no';
  #unlisten: Cancel | undefined;
  #resolve!: (answer: TimedReply) => void;

  constructor(acquisition: Sender, message: KeyRequest, options: SendOptions) {
    this.answer = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    this.message = message;
    this.isForHolder = message.op === 'renew' || message.op === 'release';
    // Renewals in the background go many to a request.
    this.weight = message.op === 'renew' && options.retryUntilMs ? 1 / MAX_ROUTER_KEYS : 1;
    this.acquisition = acquisition;
    this.context = acquisition.context;
    this.options = options;
    this.startedAtMs = this.context.runtime.clock.nowMs();
    this.patience = new Patience(this.context, message, options, this.startedAtMs);
  }

  start(): void {
    const { retry } = this.context;
    if (this.options.retryUntilMs && retry.isFailing) retry.add(this);
    else this.dispatch();
    if (!this.isOver) this.#unlisten = onAbort(this.options.wait?.signal, () => this.end(CLOSED));
  }

  /** Sends a copy as soon as the window has room. */
  dispatch(): void {
    const { window, liveness } = this.context;
    if (this.isOver || this.#inWindow === 'waiting') return;
    if (window && this.#inWindow === 'no') {
      this.#inWindow = 'waiting';
      window.enter(this, liveness.listeningMs());
    } else this.transmit();
  }

  /** Sends a copy now. */
  transmit(): void {
    if (this.#inWindow === 'waiting') this.#inWindow = 'admitted';
    if (this.patience.pausedMs() > 0) {
      this.#fail(this.context.retryAfter.failure as Failure);
      return;
    }
    const route = this.acquisition.route(this);
    this.latest = undefined;
    this.avoidsSocket = false;
    if (route) this.sendOn(route);
    else this.leaveWindow();
  }

  /** Sends a second copy by another way, without waiting to be sure that the first is lost. */
  hurry(): void {
    if (!this.latest || this.copies.length > 1) return;
    this.avoidsSocket = this.latest.link.isSocket;
    this.transmit();
  }

  /** Ends the request with a reply of the client's own. Copies that are on their way may still take effect. */
  end(reply: Reply): void {
    this.finish({ reply, sentAtMs: this.startedAtMs, inDoubt: this.sent > 0 });
  }

  received(copy: Copy, message: Message): void {
    const { liveness, retry, retryAfter, runtime } = this.context;
    if (isUnreachable(message)) {
      liveness.failed(copy.dueSinceMs ?? liveness.listeningMs(copy.sentAtMs));
      retryAfter.note(message, runtime.clock.nowMs());
      this.forget(copy);
      if (copy === this.latest) this.#fail(message);
      else if (!this.isWaiting) this.patience.failed(message);
      return;
    }
    liveness.answered(copy.dueSinceMs);
    retry.answered();
    retryAfter.count = 0;
    this.answered(copy, message);
  }

  linkFailed(copy: Copy, how: 'closed' | 'stalled'): void {
    if (how === 'closed') this.forget(copy);
    if (copy !== this.latest) return;
    if (how === 'stalled') this.resends++;
    if (this.options.onlyOnceMs) {
      if (how === 'closed') this.end(unreachable('The connection closed before the reply came.'));
    } else if (how === 'closed' && !copy.link.hasAnswered && copy.link.isSocket) {
      // A socket that never answered is no evidence against the backend, though it may have delivered the copy.
      if (copy.link.wire.isUnopened) this.sent--;
      this.avoidsSocket = true;
      this.transmit();
    } else {
      this.interrupted();
      // The loss of a link that worked does not start the count to an outage either.
      if (how === 'closed') this.#sendLater();
      else this.dispatch();
      this.acquisition.movedOn(this);
    }
  }

  /** Runs at each tick of the backend's liveness. */
  check(isHeartbeat: boolean): void {
    const { latest } = this;
    if (latest?.dueSinceMs === undefined) latest?.link.checkByPing(isHeartbeat);
    else if (this.context.liveness.isLost(Math.max(latest.dueSinceMs, latest.link.heardAtMs), this.resends))
      latest.link.stall();
    this.#giveUpIfDue();
  }

  /** Whether it has its place in the key's queue, so that no reply is due. */
  protected get isWaiting(): boolean {
    return this.latest !== undefined && this.latest.dueSinceMs === undefined;
  }

  protected sendOn({ link, free }: Route, message = this.message, isTrial = false): Copy {
    const copy = link.send(this, message, { isTrial, free, retryUntilMs: this.options.retryUntilMs });
    this.latest = copy;
    this.copies.push(copy);
    this.sent++;
    return copy;
  }

  /** The key has said something about this copy. */
  protected answered(copy: Copy, message: Message): void {
    const reply = message as Reply;
    const isLatest = copy === this.latest;
    this.forget(copy);
    if (reply.status === 'unauthorized' && copy.link.isSocket && !this.options.onlyOnceMs) {
      // The socket's token is no longer accepted, and a new one may be.
      copy.link.giveUp();
      this.avoidsSocket = true;
      if (isLatest) this.transmit();
    } else if (this.#isWorthRepeating(reply)) {
      if (isLatest) this.#fail(reply as Failure);
    } else {
      // A renewal over HTTP unties a lease from its socket, and a repeated acquire does not.
      if (isLatest && (reply.status === 'renewed' || (reply.status === 'locked' && copy.link.isSocket)))
        this.acquisition.confirmed(copy.link);
      this.finish({ reply, sentAtMs: copy.sentAtMs, inDoubt: this.sent > 1 }, copy);
    }
  }

  /** The latest copy has failed, or seems lost. */
  protected interrupted(): void {
    if (this.isWaiting) this.patience.restart();
    this.latest = undefined;
  }

  /** The backend is there, but has not answered for long. That is no outage, so a call must not fall back. */
  protected overdue(): void {
    const { wait } = this.options;
    const { failure } = this.patience;
    if (!wait) this.end(failure ?? unreachable('The backend is there, but did not answer this request.'));
    else if (this.context.runtime.clock.nowMs() >= wait.deadlineMs) this.runOut(true);
    else wait.onWaiting?.(true);
  }

  protected runOut(mayBeFree: boolean, note?: string): void {
    const { code, message } = waitRanOut(
      this.context.runtime.clock.nowMs() - this.startedAtMs,
      mayBeFree,
      note,
    );
    const cause = mayBeFree && this.patience.failure ? ` ${this.patience.failure.message}` : '';
    this.end({ status: code, message: message + cause } as Failure);
  }

  protected finish(answer: TimedReply, answered?: Copy): void {
    if (this.isOver) return;
    this.isOver = true;
    this.latest = undefined;
    this.#unlisten?.();
    this.context.retry.delete(this);
    for (const copy of this.copies) this.forget(copy);
    this.#resolve(answer);
    this.leaveWindow(answered);
    this.acquisition.movedOn(this);
  }

  protected forget(copy: Copy): void {
    this.copies = this.copies.filter((each) => each !== copy);
    copy.link.forget(copy);
  }

  protected leaveWindow(answered?: Copy): void {
    if (this.#inWindow !== 'admitted') return;
    const { window, liveness } = this.context;
    this.#inWindow = 'no';
    window?.leave(
      this,
      answered?.dueSinceMs === undefined ? undefined : liveness.listeningMs() - answered.dueSinceMs,
    );
  }

  /** An overloaded key must still be released, and a request that nobody waits for has nobody to report to. */
  #isWorthRepeating(reply: Reply): boolean {
    if (this.options.retryUntilMs) return isFailure(reply) && reply.status !== 'not_held';
    return reply.status === 'queue_full' && this.message.op === 'release' && this.context.timeoutMs > 0;
  }

  #fail(failure: Failure): void {
    const { patience, options } = this;
    this.interrupted();
    const isFirst = !patience.failure;
    patience.failed(failure);
    if (options.onlyOnceMs) this.end(failure);
    else if (patience.ms > 0 || options.retryUntilMs || !isUnreachable(failure)) this.#sendLater();
    else if (isFirst && this.context.timeoutMs > 0) this.transmit();
    else this.end(failure);
    this.acquisition.movedOn(this);
  }

  #sendLater(): void {
    this.context.retry.add(this);
    this.leaveWindow();
    if (this.patience.failure) this.#giveUpIfDue();
  }

  #giveUpIfDue(): void {
    if (this.isOver) return;
    const { liveness, runtime } = this.context;
    const { retryUntilMs } = this.options;
    const outage = this.patience.outage();
    if (outage === liveness.silence) this.latest?.link.giveUp();
    if (!retryUntilMs) {
      if (outage) this.end(outage);
      else if (!this.isWaiting && this.patience.isOverdue()) this.overdue();
    } else if (runtime.clock.nowMs() >= retryUntilMs) this.end(this.patience.failure ?? liveness.silence);
    else if (outage === liveness.silence && this.latest) {
      // Thousands of renewals must not each keep a connection to a backend that is down.
      for (const copy of this.copies) this.forget(copy);
      this.patience.restart();
      this.#fail(outage);
    }
  }
}
