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
  type RenewRequest,
} from '../../../src/protocol/messages.ts';
import type { Connections, Waiter } from './connections.ts';
import type { Endpoint } from './endpoint.ts';
import type { HttpCall } from './http.ts';
import type { KeySocket, SocketUser } from './key-socket.ts';
import type { Tokens } from './tokens.ts';

/** A lease on HTTP moves to a socket after this long, so that it hears of a forced release at once. */
const SOCKET_AFTER_MS = 1000;
const GRACE_SOCKET_AFTER_MS = 50;
const SHORTEST_WAIT_MS = 1000;

interface Context extends Connections {
  endpoint: Endpoint;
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
  readonly #context: Context;
  readonly #key: string;
  readonly #socketAfterMs: number;
  /** What ends each request that is under way, other than those on a socket. */
  readonly #aborts = new Set<HttpCall['abort']>();
  /** The newest last. The older ones are left once the key has answered on another connection. */
  #sockets: KeySocket[] = [];
  #state: 'new' | 'asked' | 'released' | 'closed' = 'new';
  #unanswered = 0;
  #cancelSocketTimer: Cancel | undefined;

  constructor(context: Context, key: string, id: string | undefined, hasGrace: boolean) {
    super();
    this.#context = context;
    this.#key = key;
    this.id = id;
    this.hasGrace = hasGrace;
    this.#socketAfterMs = hasGrace ? GRACE_SOCKET_AFTER_MS : SOCKET_AFTER_MS;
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
    if (notice.type === 'queued') this.#leaveSockets(this.#socket);
    super.notify(notice);
  }

  close(settled: boolean): void {
    this.#state = 'closed';
    this.#cancelSocketTimer?.();
    for (const socket of this.#sockets.splice(0)) socket.detach(this, settled);
    for (const abort of this.#aborts) abort(CLOSED);
    if (this.id) this.#context.pool?.cancelRenewal(this.id);
  }

  socketFailed(socket: KeySocket): void {
    // A request that was under way fails, and its sender tries again.
    if (socket === this.#sockets.at(-1) && this.#unanswered === 0) this.#askForSocket();
  }

  get #socket(): KeySocket | undefined {
    const newest = this.#sockets.at(-1);
    return newest?.isUsable ? newest : undefined;
  }

  async #route(request: KeyRequest, dueAtMs: number | undefined): Promise<ChannelReply> {
    if (isAcquire(request)) return this.#acquire(request);
    if (request.op === 'renew') return this.#renew(request, dueAtMs);
    // A release needs no socket of its own. And if the first went on a dead one, the retry goes over HTTP.
    const socket = request.op === 'release' && this.#socket;
    return (socket && (await this.#overSocket(request, false))) || this.#overHttp(request);
  }

  async #acquire(request: AcquireRequest): Promise<ChannelReply> {
    const { endpoint, pool } = this.#context;
    const isFirst = this.#state === 'new';
    if (isFirst) this.#state = 'asked';
    const repeats = pool?.repeats(this.#key);
    const waits = request.waitMs !== 0;
    const ahead = isFirst && endpoint.transport !== 'http' ? pool?.tries.get(this.#key) : undefined;
    if (ahead) {
      const reply = await ahead;
      // The key has been silent for this call too.
      if (reply !== CLOSED && isUnreachable(reply) && reply.kind === 'silent') return reply;
    }
    if (waits && (ahead || !isFirst)) return this.#wait(request, isFirst);

    const prefersSocket = this.hasGrace || repeats || endpoint.transport === 'websocket';
    const onSocket = prefersSocket && (await this.#overSocket(request, this.hasGrace));
    if (onSocket) return onSocket;
    // This request does not wait, so its reply is due at once, and an outage shows within one timeout.
    const trying = this.#overHttp({ ...request, waitMs: 0 });
    if (isFirst) pool?.tries.set(this.#key, trying);
    const reply = await trying;
    if (pool?.tries.get(this.#key) === trying) pool.tries.delete(this.#key);
    if (reply.status !== 'timeout' || !waits) return reply;
    if (endpoint.transport === 'http') this.notify({ type: 'waiting' });
    return this.#wait(request, true);
  }

  /** Waits on a socket, or else over HTTP, or else in the client until the budget has a connection. */
  async #wait(request: AcquireRequest, hasJustAnswered: boolean): Promise<ChannelReply> {
    const { http, sockets, pool } = this.#context;
    const waiter: Waiter = {
      waitOnKey: async (onRoom) => {
        if (this.#isOver(request)) return CLOSED;
        const onSocket = await this.#overSocket(request, true, onRoom);
        const free = !onSocket && sockets.reserve(this.#key);
        if (!free) return onSocket;
        onRoom?.();
        // No reply is due during a wait, so only a probe can show that a key which failed is back.
        const probed = hasJustAnswered ? undefined : await http.probe(this.#key);
        const reply = probed && isUnreachable(probed) ? probed : await this.#overHttp(request);
        free();
        return reply;
      },
      tryKey: () => this.#overHttp({ ...request, waitMs: 0 }),
      waitingInClient: (wake) => {
        this.#aborts.add(wake);
        if (this.#isOver(request)) wake();
        else this.notify({ type: 'waiting' });
      },
    };
    return pool && !this.#socket
      ? pool.wait(this.#key, waiter)
      : ((await waiter.waitOnKey()) ?? this.#wait(request, false));
  }

  async #renew(request: RenewRequest, dueAtMs: number | undefined): Promise<ChannelReply> {
    const { pool } = this.#context;
    // A renewal sent while another is unanswered takes the other way, in case the socket is half open.
    // But HTTP cannot carry what a keeper has to say.
    const onSocket =
      (this.#unanswered === 1 || 'keep' in request) && (await this.#overSocket(request, false));
    if (onSocket) return onSocket;
    if (!pool || dueAtMs === undefined || this.#state === 'closed') return this.#overHttp(request);
    return this.#afterHttp(request, await pool.renewInBatch(this.#key, request.id, dueAtMs));
  }

  async #overHttp(request: KeyRequest): Promise<ChannelReply> {
    if (this.#isOver(request)) return CLOSED;
    const onWaiting = () => this.notify({ type: 'waiting' });
    const call = this.#context.http.send(this.#key, this.#cut(request, MAX_HTTP_WAIT_MS), onWaiting);
    this.#aborts.add(call.abort);
    const reply = await call.reply;
    this.#aborts.delete(call.abort);
    return this.#afterHttp(request, reply);
  }

  #afterHttp(request: KeyRequest, reply: ChannelReply): ChannelReply {
    if (request.op === 'renew' && isHeld(reply)) this.#leaveSockets(this.#socket);
    if (isHeld(reply) || (request.op === 'renew' && isUnreachable(reply))) {
      this.#askForSocket(this.#socketAfterMs);
    }
    return reply;
  }

  /** Returns nothing if the request should go over HTTP instead. */
  async #overSocket(
    request: KeyRequest,
    isUrgent: boolean,
    onAttached?: () => void,
  ): Promise<ChannelReply | undefined> {
    if (this.#isOver(request)) return CLOSED;
    const { endpoint, sockets } = this.#context;
    const isNew = !this.#socket && endpoint.transport !== 'http';
    const socket = isNew ? sockets.attach(this.#key, this, isUrgent) : this.#socket;
    if (!socket) return undefined;
    if (isNew) this.#sockets.push(socket);
    onAttached?.();
    if (isNew && socket.mayBeDead && !(await socket.isAlive())) return this.#overSocket(request, isUrgent);
    if (this.#isOver(request)) return CLOSED;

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
    else if (this.#socket || sockets.hasRoomFor(this.#key, this)) this.notify({ type: 'needs-socket' });
  }

  /** An acquire must not follow its own release. */
  #isOver(request: KeyRequest): boolean {
    return this.#state === 'closed' || (this.#state === 'released' && isAcquire(request));
  }

  /** A wait ends with its token, so it is cut to be sent again in time, with the next one. */
  #cut(request: KeyRequest, longestWaitMs: number): KeyRequest {
    if (!isAcquire(request)) return request;
    const tokenMs = Math.ceil((this.#context.tokens?.expiresAtMs ?? Infinity) - this.#nowMs());
    this.longestWaitMs = Math.min(longestWaitMs, Math.max(SHORTEST_WAIT_MS, tokenMs));
    return { ...request, waitMs: Math.min(request.waitMs ?? 0, this.longestWaitMs) };
  }

  #nowMs(): number {
    return this.#context.endpoint.host.clock.nowMs();
  }
}
