import type { Cancel } from '../../../src/leasing/runtime.ts';
import {
  Channel,
  type ChannelReply,
  CLOSED,
  isUnreachable,
  type Notice,
} from '../../../src/leasing/transport.ts';
import { MAX_DURATION_MS, MAX_HTTP_WAIT_MS } from '../../../src/protocol/limits.ts';
import {
  type AcquireRequest,
  isAcquire,
  isHeld,
  type KeyRequest,
  type Terms,
} from '../../../src/protocol/messages.ts';
import type { Endpoint } from './endpoint.ts';
import type { Http, HttpCall } from './http.ts';
import type { KeySocket, SocketUser } from './key-socket.ts';
import type { Sockets } from './sockets.ts';
import type { Tokens } from './tokens.ts';

/** One client's connections to one deployment. */
export interface Connections {
  endpoint: Endpoint;
  http: Http;
  sockets: Sockets;
  /** Absent if the token is fixed. */
  tokens: Tokens | undefined;
}

/**
 * Chooses HTTP or a socket for each request of one acquisition. With `auto`, a key's first use goes over kept-alive
 * HTTP, which needs no handshake; a wait, a renewal or a key that repeats goes over a socket. Whenever a socket
 * cannot be had, or fails before it has said anything, the request goes over HTTP instead.
 */
export class EdgeChannel extends Channel implements SocketUser {
  readonly id: string | undefined;
  readonly hasGrace: boolean;
  longestWaitMs = MAX_DURATION_MS;
  readonly #context: Connections;
  readonly #key: string;
  readonly #socketAfterMs: number;
  /** What ends each request that is under way, other than those on a socket. */
  protected readonly aborts = new Set<HttpCall['abort']>();
  /** Whether the key has yet to say that it is busy. */
  protected mayBeFree = true;
  /** The newest last. The older ones are left once the key has answered on another connection. */
  #sockets: KeySocket[] = [];
  #state: 'new' | 'asked' | 'released' | 'closed' = 'new';
  #unanswered = 0;
  #cancelSocketTimer: Cancel | undefined;

  constructor(context: Connections, key: string, id?: string, terms?: Terms) {
    // A lease on HTTP moves to a socket after this long, so that it hears of a forced release at once.
    const SOCKET_AFTER_MS = 1000;
    const GRACE_SOCKET_AFTER_MS = 50;

    super();
    this.#context = context;
    this.#key = key;
    this.id = id;
    this.hasGrace = terms?.graceMs !== undefined;
    this.#socketAfterMs = this.hasGrace ? GRACE_SOCKET_AFTER_MS : SOCKET_AFTER_MS;
  }

  async send(request: KeyRequest, dueAtMs?: number): Promise<ChannelReply> {
    const { endpoint, tokens } = this.#context;
    if (request.op === 'release' && !request.keep && this.#state !== 'closed') this.#state = 'released';
    this.#unanswered++;
    let reply: ChannelReply | undefined = tokens && (await tokens.refresh());
    if (!reply) {
      const { token } = endpoint;
      reply = await this.#route(request, dueAtMs);
      if (tokens && reply.status === 'unauthorized')
        reply = (await tokens.refresh(token)) ?? (await this.#route(request, dueAtMs));
    }
    this.#unanswered--;
    return reply;
  }

  override notify(notice: Notice): void {
    if (notice.type === 'queued') this.#leaveSockets(this.#sockets.at(-1));
    super.notify(notice);
  }

  close(settled: boolean): void {
    this.#state = 'closed';
    this.#cancelSocketTimer?.();
    for (const socket of this.#sockets.splice(0)) socket.detach(this, settled);
    for (const abort of this.aborts) abort(CLOSED);
  }

  socketFailed(socket: KeySocket): void {
    // A request that was under way fails, and its sender tries again.
    if (socket === this.#sockets.at(-1) && this.#unanswered === 0) this.#askForSocket();
  }

  protected get socket(): KeySocket | undefined {
    const newest = this.#sockets.at(-1);
    return newest?.isUsable ? newest : undefined;
  }

  async #route(request: KeyRequest, dueAtMs: number | undefined): Promise<ChannelReply> {
    if (isAcquire(request)) {
      const isFirst = this.#state === 'new';
      if (isFirst) this.#state = 'asked';
      return this.acquire(request, isFirst);
    }
    // A renewal sent while another is unanswered takes the other way, in case the socket is half open. But HTTP
    // cannot carry what a keeper has to say. A release needs no socket of its own, and if the first went on a dead
    // one, the retry goes over HTTP.
    const triesSocket =
      request.op === 'renew'
        ? this.#unanswered === 1 || 'keep' in request
        : request.op === 'release' && this.socket;
    return (triesSocket && (await this.overSocket(request, false))) || this.overHttp(request, dueAtMs);
  }

  /** `repeats` means that the key was used so lately that it is worth a socket. */
  protected async acquire(
    request: AcquireRequest,
    isFirst: boolean,
    repeats?: boolean,
  ): Promise<ChannelReply> {
    const { transport } = this.#context.endpoint;
    const waits = request.waitMs !== 0;
    if (waits && !isFirst) return this.wait(request, false);

    const prefersSocket = this.hasGrace || repeats || transport === 'websocket';
    const onSocket = prefersSocket && (await this.overSocket(request, this.hasGrace));
    if (onSocket) return onSocket;
    const reply = await this.tryKey(request, isFirst);
    if (reply.status !== 'timeout' || !waits) return reply;
    if (transport === 'http') this.notify({ type: 'waiting' });
    return this.wait(request, true);
  }

  /** This request does not wait, so its reply is due at once, and an outage shows within one timeout. */
  protected tryKey(request: AcquireRequest, _isFirst?: boolean): Promise<ChannelReply> {
    return this.overHttp({ ...request, waitMs: 0 });
  }

  protected async wait(request: AcquireRequest, hasJustAnswered: boolean): Promise<ChannelReply> {
    return (await this.overSocket(request, true)) ?? this.waitOverHttp(request, hasJustAnswered);
  }

  protected async waitOverHttp(request: AcquireRequest, hasJustAnswered: boolean): Promise<ChannelReply> {
    // No reply is due during a wait, so only a probe can show that a key which failed is back.
    const probed = !hasJustAnswered && (await this.#context.http.probe(this.#key));
    return probed && isUnreachable(probed) ? probed : this.overHttp(request);
  }

  protected async overHttp(request: KeyRequest, dueAtMs?: number): Promise<ChannelReply> {
    if (this.isOver(request)) return CLOSED;
    const call = this.#context.http.send(
      this.#key,
      this.#cut(request, MAX_HTTP_WAIT_MS),
      () => this.notify({ type: 'waiting', mayBeFree: this.mayBeFree }),
      dueAtMs,
    );
    this.aborts.add(call.abort);
    const reply = await call.reply;
    this.aborts.delete(call.abort);
    return this.afterHttp(request, reply);
  }

  protected afterHttp(request: KeyRequest, reply: ChannelReply): ChannelReply {
    if (reply.status === 'timeout') this.mayBeFree = false;
    if (request.op === 'renew' && isHeld(reply)) this.#leaveSockets(this.socket);
    if (isHeld(reply) || (request.op === 'renew' && isUnreachable(reply))) {
      this.#askForSocket(this.#socketAfterMs);
    }
    return reply;
  }

  /** Returns nothing if the request should go over HTTP instead. */
  protected async overSocket(request: KeyRequest, isUrgent: boolean): Promise<ChannelReply | undefined> {
    if (this.isOver(request)) return CLOSED;
    const socket = this.socket ?? this.attach(isUrgent);
    return socket && this.sendOn(socket, request);
  }

  protected attach(isUrgent: boolean): KeySocket | undefined {
    const { endpoint, sockets } = this.#context;
    const socket = endpoint.transport === 'http' ? undefined : sockets.attach(this.#key, this, isUrgent);
    if (socket) this.#sockets.push(socket);
    return socket;
  }

  protected async sendOn(socket: KeySocket, request: KeyRequest): Promise<ChannelReply | undefined> {
    const reply = await socket.send(this.#cut(request, MAX_DURATION_MS), this);
    if (!isUnreachable(reply)) {
      this.#leaveSockets(this.#sockets.at(-1));
      if (isHeld(reply)) this.#cancelSocketTimer?.();
      return reply;
    }
    if (socket.hasAnswered && request.op === 'renew') this.#askForSocket(this.#socketAfterMs);
    // A refused handshake does not say why. HTTP tells a wrong token, or a network without sockets, from an outage.
    return socket.hasAnswered || reply.kind === 'silent' ? reply : undefined;
  }

  #leaveSockets(kept: KeySocket | undefined): void {
    if (this.#sockets.length === (kept ? 1 : 0)) return;
    const left = this.#sockets.filter((socket) => socket !== kept);
    this.#sockets = kept ? [kept] : [];
    for (const socket of left) socket.detach(this, false);
  }

  /** Asks the lease for a renewal that would put it on a socket, once the pool is ready to open one. */
  #askForSocket(afterMs = 0): void {
    const { endpoint, sockets } = this.#context;
    this.#cancelSocketTimer?.();
    if (endpoint.transport === 'http' || this.#state === 'closed' || this.#state === 'released') return;
    const waitMs = Math.max(afterMs, sockets.restMs);
    if (waitMs > 0) this.#cancelSocketTimer = endpoint.host.clock.after(waitMs, () => this.#askForSocket());
    else this.notify({ type: 'needs-socket' });
  }

  /** An acquire must not follow its own release. */
  protected isOver(request: KeyRequest): boolean {
    return this.#state === 'closed' || (this.#state === 'released' && isAcquire(request));
  }

  /** A wait ends with its token, so it is cut to be sent again in time, with the next one. */
  #cut(request: KeyRequest, longestWaitMs: number): KeyRequest {
    const SHORTEST_WAIT_MS = 1000;

    if (!isAcquire(request)) return request;
    const { tokens, endpoint } = this.#context;
    const tokenMs = Math.ceil((tokens?.expiresAtMs ?? Infinity) - endpoint.host.clock.nowMs());
    this.longestWaitMs = Math.min(longestWaitMs, Math.max(SHORTEST_WAIT_MS, tokenMs));
    return { ...request, waitMs: Math.min(request.waitMs ?? 0, this.longestWaitMs) };
  }
}
