import type { Cancel } from '../../../src/leasing/runtime.ts';
import { Channel, type ChannelReply, CLOSED, isUnreachable } from '../../../src/leasing/transport.ts';
import { MAX_DURATION_MS, MAX_HTTP_WAIT_MS } from '../../../src/protocol/limits.ts';
import {
  type AcquireRequest,
  isAcquire,
  isFailure,
  type KeyRequest,
} from '../../../src/protocol/messages.ts';
import type { Endpoint } from './endpoint.ts';
import type { Http, HttpCall } from './http.ts';
import type { KeySocket, SocketUser } from './key-socket.ts';
import type { SocketPool } from './socket-pool.ts';

/** A lease granted over HTTP moves to a socket after this long, so that it hears of a forced release at once. */
const SOCKET_AFTER_MS = 1000;

export interface Connections {
  endpoint: Endpoint;
  http: Http;
  sockets: SocketPool;
  /** For each key, the try over HTTP that later calls of this client must not overtake. */
  tries: Map<string, Promise<ChannelReply>>;
}

/**
 * Chooses HTTP or a socket for each request of one acquisition. With `auto`, a key's first use goes over kept-alive
 * HTTP, which needs no handshake; a wait, a renewal or a key that repeats goes over a socket.
 */
export class EdgeChannel extends Channel implements SocketUser {
  readonly id: string | undefined;
  longestWaitMs = MAX_DURATION_MS;
  readonly #connections: Connections;
  readonly #key: string;
  readonly #repeats: boolean;
  readonly #calls = new Set<HttpCall>();
  #socket: KeySocket | undefined;
  #checking: Promise<void> | undefined;
  #state: 'new' | 'asked' | 'released' | 'closed' = 'new';
  #unanswered = 0;
  #cancelSocketTimer: Cancel | undefined;

  constructor(connections: Connections, key: string, id: string | undefined, repeats: boolean) {
    super();
    this.#connections = connections;
    this.#key = key;
    this.id = id;
    this.#repeats = repeats;
  }

  async send(request: KeyRequest): Promise<ChannelReply> {
    this.#unanswered++;
    const reply = await (isAcquire(request) ? this.#acquire(request) : this.#other(request));
    this.#unanswered--;
    return reply;
  }

  close(settled: boolean): void {
    this.#state = 'closed';
    this.#cancelSocketTimer?.();
    this.#socket?.detach(this, settled);
    this.#socket = undefined;
    for (const call of this.#calls) call.abort(CLOSED);
  }

  socketEnded(socket: KeySocket): void {
    this.#socket = undefined;
    // A request that was under way fails, and its sender tries again.
    if (socket.wasOpened && this.#unanswered === 0) this.notify({ type: 'needs-socket' });
  }

  async #acquire(request: AcquireRequest): Promise<ChannelReply> {
    const { endpoint, tries } = this.#connections;
    const { transport, host } = endpoint;
    const isFirst = this.#state === 'new';
    if (isFirst) this.#state = 'asked';
    const triesHttp =
      transport === 'auto' ? !this.#repeats && request.graceMs === undefined : transport === 'http';

    // The first request does not wait, so its reply is due at once and an outage shows within one timeout.
    // A later request must wait, or it would give up its place in the queue.
    if (isFirst && triesHttp) {
      const trying = this.#overHttp({ ...request, waitMs: 0 });
      if (transport === 'auto') tries.set(this.#key, trying);
      const reply = await trying;
      tries.delete(this.#key);
      if (this.#state !== 'asked') return CLOSED;
      if (reply.status === 'locked' && transport === 'auto') {
        this.#cancelSocketTimer = host.clock.after(
          SOCKET_AFTER_MS,
          () => this.#socket ?? this.notify({ type: 'needs-socket' }),
        );
      }
      if (reply.status !== 'timeout' || request.waitMs === 0) return reply;
      if (transport === 'http') this.notify({ type: 'waiting' });
    } else if (isFirst && tries.has(this.#key)) {
      const ahead = (await tries.get(this.#key)) as ChannelReply;
      // The key has been silent for this call too.
      if (ahead !== CLOSED && isUnreachable(ahead) && ahead.kind === 'silent') return ahead;
    }
    return transport === 'http' ? this.#overHttp(request) : this.#overSocket(request);
  }

  #other(request: KeyRequest): Promise<ChannelReply> {
    const { transport } = this.#connections.endpoint;
    const { op } = request;
    if (op === 'release' && this.#state !== 'closed') this.#state = 'released';
    if (transport === 'http' || op === 'status' || op === 'force-release') return this.#overHttp(request);
    if (transport === 'websocket') return this.#overSocket(request);
    // A renewal sent while another is unanswered takes the other way, in case the socket is half open.
    const bySocket = op === 'renew' ? this.#unanswered === 1 : this.#socket !== undefined;
    return bySocket ? this.#overSocket(request) : this.#overHttp(request);
  }

  async #overHttp(request: KeyRequest): Promise<ChannelReply> {
    if (this.#isOver(request)) return CLOSED;
    const { endpoint, http } = this.#connections;
    const sentAtMs = endpoint.host.clock.nowMs();
    const call = http.send(this.#key, this.#cut(request, MAX_HTTP_WAIT_MS), () =>
      this.notify({ type: 'waiting' }),
    );
    this.#calls.add(call);
    const reply = await call.reply;
    this.#calls.delete(call);
    // One request that fails while the key answers others, as when a burst runs out of connections, is no outage.
    const failedAlone = isUnreachable(reply) && !reply.kind && endpoint.heard.lastAtMs(this.#key) > sentAtMs;
    return failedAlone ? { ...reply, kind: 'stalled' } : reply;
  }

  async #overSocket(request: KeyRequest): Promise<ChannelReply> {
    const { endpoint, sockets } = this.#connections;
    if (this.#isOver(request)) return CLOSED;
    if (!this.#socket) {
      this.#socket = sockets.attach(this.#key, this, true);
      if (this.#socket.mayBeDead) this.#checking = this.#check(this.#socket);
    }
    if (this.#checking) await this.#checking;
    if (this.#isOver(request)) return CLOSED;
    this.#socket ??= sockets.attach(this.#key, this, false);

    const socket = this.#socket;
    const reply = await socket.send(this.#cut(request, MAX_DURATION_MS), this);
    if (socket.wasOpened || !isUnreachable(reply) || reply.kind) return reply;

    // A refused handshake does not say why. Over HTTP, a wrong token is told apart from an outage.
    if (endpoint.transport === 'auto') return this.#overHttp(request);
    const status = await this.#overHttp({ op: 'status' });
    return isFailure(status) ? status : reply;
  }

  async #check(socket: KeySocket): Promise<void> {
    const isAlive = await socket.check();
    this.#checking = undefined;
    if (isAlive || this.#socket !== socket) return;
    this.#socket = undefined;
    socket.detach(this, false);
  }

  /** An acquire must not follow its own release. */
  #isOver(request: KeyRequest): boolean {
    return this.#state === 'closed' || (this.#state === 'released' && isAcquire(request));
  }

  #cut(request: KeyRequest, longestWaitMs: number): KeyRequest {
    if (!isAcquire(request)) return request;
    this.longestWaitMs = longestWaitMs;
    return { ...request, waitMs: Math.min(request.waitMs ?? 0, longestWaitMs) };
  }
}
