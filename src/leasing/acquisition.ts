import { isAcquire, type KeyRequest, type LossReason, type Terms } from '../protocol/messages.ts';
import { CLOSED } from './connector.ts';
import type { BackendContext } from './context.ts';
import { KeyLink, type LinkOwner, type LinkUser } from './links/key-link.ts';
import type { Routed, Routes } from './links/routes.ts';
import type { Expecting } from './liveness.ts';
import type { SendOptions } from './requests/patience.ts';
import { PendingAcquire } from './requests/pending-acquire.ts';
import { PendingRequest, type Route, type Sender } from './requests/pending-request.ts';

/** The holder of a lease, who hears what the key says unasked. */
export interface NoticeListener {
  onLost(reason: LossReason): void;
  onWanted?(): void;
  /** The lease is no longer on a link that would tell of its loss. A renewal would put it on one. */
  onUnlinked(): void;
}

/** A `KeyClient`, as its acquisitions see it. */
export interface AcquisitionOwner extends LinkOwner, Expecting {
  /** Present where there is a choice of links. */
  readonly routes: Routes | undefined;
  open(id: string, terms?: Terms): Acquisition;
  closed(acquisition: Acquisition): void;
}

/** One id's dealings with its key, as a waiter and then as a holder: its unanswered requests, and the links that it is on. */
export class Acquisition implements Sender, LinkUser, Routed {
  readonly client: AcquisitionOwner;
  readonly context: BackendContext;
  /** It is empty for a call that takes no lease, such as `status`. */
  readonly id: string;
  readonly hasGrace: boolean;
  readonly repeats: boolean;
  listener: NoticeListener | undefined;
  /** Notices can come before the lease has a listener, so they are remembered too. */
  loss: LossReason | undefined;
  wantedAtMs: number | undefined;
  mustStop = false;
  #requests: PendingRequest[] = [];
  #ownLink: KeyLink | undefined;
  /** The newest last. The older ones are left once the key has answered on another link. */
  #sockets: KeyLink[] = [];
  #isClosed = false;

  constructor(client: AcquisitionOwner, id: string, hasGrace: boolean) {
    this.client = client;
    this.context = client.context;
    this.id = id;
    this.hasGrace = hasGrace;
    this.repeats = id !== '' && !!client.routes?.noteUse();
  }

  get socket(): KeyLink | undefined {
    const newest = this.#sockets.at(-1);
    return newest?.isUsable ? newest : undefined;
  }

  /** Whether the key can tell it of a loss. */
  get isLinked(): boolean {
    return !!this.socket || (!!this.#ownLink && !this.#ownLink.wire.onlyReplies);
  }

  /** A time that is known to have passed before the key granted the acquire. */
  get grantedAfterMs(): number {
    return this.#ownLink?.wire.grantedAfterMs ?? -Infinity;
  }

  send(message: KeyRequest, options: SendOptions = {}): PendingRequest {
    this.context.liveness.expect(this.client);
    const request = new (isAcquire(message) ? PendingAcquire : PendingRequest)(this, message, options);
    this.#requests.push(request);
    if (this.#isClosed) request.end(CLOSED);
    else request.start();
    return request;
  }

  /** Stops waiting for the replies to its requests, and sends none of them again. */
  withdraw(): void {
    for (const request of this.#requests) request.end(CLOSED);
  }

  /** `isSettled` means that the key has confirmed that this id neither holds nor waits. */
  close(isSettled: boolean): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.listener = undefined;
    this.withdraw();
    for (const socket of this.#sockets.splice(0)) socket.leave(this, isSettled);
    this.#ownLink?.leave(this, isSettled);
    this.client.closed(this);
  }

  /** Runs at each tick, and returns whether any request is unanswered. */
  check(isHeartbeat: boolean): boolean {
    for (const request of this.#requests) request.check(isHeartbeat);
    return this.#requests.length > 0;
  }

  route(request: PendingRequest): Route | undefined {
    const { routes } = this.client;
    return routes ? routes.choose(request, this) : { link: this.ownLink() };
  }

  /** A link that no other acquisition shares. For the service, that means HTTP. */
  ownLink(): KeyLink {
    if (!this.#ownLink) {
      this.#ownLink = new KeyLink(this.client, this.context.connector, 'own');
      this.#ownLink.join(this);
    }
    return this.#ownLink;
  }

  join(socket: KeyLink): KeyLink {
    if (!this.#sockets.includes(socket)) socket.join(this);
    this.#sockets = [...this.#sockets.filter((each) => each !== socket), socket];
    return socket;
  }

  /** The key has tied this id to the link, so its other sockets can be left. */
  confirmed(link: KeyLink): void {
    // A late reply can come on a socket that it has left since. It is no user of that one, and must not leave it twice.
    if (link.isSocket && !this.#sockets.includes(link)) return;
    if (this.#sockets.length === (link.isSocket ? 1 : 0)) return;
    const left = this.#sockets.filter((socket) => socket !== link);
    this.#sockets = link.isSocket ? [link] : [];
    for (const socket of left) socket.leave(this, false);
  }

  movedOn(request: PendingRequest): void {
    if (request.isOver) this.#requests = this.#requests.filter((each) => each !== request);
    this.client.routes?.movedOn(request);
  }

  lost(reason: LossReason): void {
    this.loss ??= reason;
    this.listener?.onLost(reason);
  }

  wanted(stop: boolean): void {
    if (this.mustStop || (this.wantedAtMs !== undefined && !stop)) return;
    this.wantedAtMs ??= this.context.runtime.clock.nowMs();
    this.mustStop = stop;
    this.listener?.onWanted?.();
  }

  unlinked(link: KeyLink): void {
    const wasInUse = link === (this.#sockets.at(-1) ?? this.#ownLink);
    if (link === this.#ownLink) this.#ownLink = undefined;
    else if (link.isClosed) this.#sockets = this.#sockets.filter((socket) => socket !== link);
    if (wasInUse) this.listener?.onUnlinked();
  }
}
