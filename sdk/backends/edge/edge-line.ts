import { MAX_DURATION_MS, MAX_HTTP_WAIT_MS } from '../../../src/core/limits.ts';
import {
  type AcquireRequest,
  isAcquire,
  isFailure,
  type KeyRequest,
  type LossReason,
} from '../../../src/core/messages.ts';
import { isUnreachable, type Line, type LineReply, OVER } from '../../../src/leasing/link.ts';
import type { Cancel } from '../../../src/leasing/runtime.ts';
import type { Http, HttpCall } from './http.ts';
import type { KeySocket, Rider } from './key-socket.ts';
import type { Route } from './route.ts';
import type { SocketPool } from './socket-pool.ts';

/** A lease granted over HTTP moves to a socket after this long, so that it hears of a forced release at once. */
const TIE_AFTER_MS = 1000;

type OnQueued = ((position?: number) => void) | undefined;

export interface Carriers {
  route: Route;
  http: Http;
  sockets: SocketPool;
  /** For each key, the try over HTTP that later calls of this client must not overtake. */
  tries: Map<string, Promise<LineReply>>;
}

/**
 * Chooses the carrier of each request of one acquisition. With `auto`, a key's first use goes over kept-alive
 * HTTP, which needs no handshake; a wait, a renewal or a key that repeats goes over a socket.
 */
export class EdgeLine implements Line, Rider {
  readonly id: string | undefined;
  readonly lost: Promise<LossReason>;
  lose!: (reason: LossReason) => void;
  onUntied?: () => void;
  longestWaitMs = MAX_DURATION_MS;
  readonly #carriers: Carriers;
  readonly #key: string;
  readonly #repeats: boolean;
  readonly #calls = new Set<HttpCall>();
  #socket: KeySocket | undefined;
  #checking: Promise<void> | undefined;
  #state: 'new' | 'asked' | 'released' | 'closed' = 'new';
  #unanswered = 0;
  #cancelTie: Cancel | undefined;

  constructor(carriers: Carriers, key: string, id: string | undefined, repeats: boolean) {
    this.#carriers = carriers;
    this.#key = key;
    this.id = id;
    this.#repeats = repeats;
    this.lost = new Promise((resolve) => {
      this.lose = resolve;
    });
  }

  async send(request: KeyRequest, onQueued?: OnQueued): Promise<LineReply> {
    this.#unanswered++;
    const reply = await (isAcquire(request) ? this.#acquire(request, onQueued) : this.#other(request));
    this.#unanswered--;
    return reply;
  }

  close(settled: boolean): void {
    this.#state = 'closed';
    this.#cancelTie?.();
    this.#socket?.leave(this, settled);
    this.#socket = undefined;
    for (const call of this.#calls) call.abort(OVER);
  }

  socketEnded(socket: KeySocket): void {
    this.#socket = undefined;
    // A request that was under way fails, and its sender tries again.
    if (socket.wasOpened && this.#unanswered === 0) this.onUntied?.();
  }

  async #acquire(request: AcquireRequest, onQueued: OnQueued): Promise<LineReply> {
    const { route, tries } = this.#carriers;
    const { transport, platform } = route;
    const isFirst = this.#state === 'new';
    if (isFirst) this.#state = 'asked';
    const triesHttp =
      transport === 'auto' ? !this.#repeats && request.graceMs === undefined : transport === 'http';

    // A try that does not wait has a reply due, so an outage shows in one timeout. On a later send it would
    // cost the place in the queue.
    if (isFirst && triesHttp) {
      const trying = this.#overHttp({ ...request, waitMs: 0 });
      if (transport === 'auto' && platform.sharesIo) tries.set(this.#key, trying);
      const reply = await trying;
      tries.delete(this.#key);
      if (this.#state !== 'asked') return OVER;
      if (reply.status === 'locked' && transport === 'auto') {
        this.#cancelTie = platform.clock.after(TIE_AFTER_MS, () => this.#socket ?? this.onUntied?.());
      }
      if (reply.status !== 'timeout' || request.waitMs === 0) return reply;
      if (transport === 'http') onQueued?.();
    } else if (isFirst && tries.has(this.#key)) {
      const ahead = (await tries.get(this.#key)) as LineReply;
      // The key has been silent for this call too.
      if (ahead !== OVER && isUnreachable(ahead) && ahead.kind === 'silent') return ahead;
    }
    return transport === 'http' ? this.#overHttp(request, onQueued) : this.#overSocket(request, onQueued);
  }

  #other(request: KeyRequest): Promise<LineReply> {
    const { transport } = this.#carriers.route;
    const { op } = request;
    if (op === 'release' && this.#state !== 'closed') this.#state = 'released';
    if (transport === 'http' || op === 'status' || op === 'force-release') return this.#overHttp(request);
    if (transport === 'websocket') return this.#overSocket(request);
    // A renewal sent while another is unanswered takes the other way, in case the socket is half open.
    const bySocket = op === 'renew' ? this.#unanswered === 1 : this.#socket !== undefined;
    return bySocket ? this.#overSocket(request) : this.#overHttp(request);
  }

  async #overHttp(request: KeyRequest, onQueued?: OnQueued): Promise<LineReply> {
    if (this.#isOver(request)) return OVER;
    const { route, http } = this.#carriers;
    const sentAtMs = route.platform.clock.nowMs();
    const call = http.send(this.#key, this.#cut(request, MAX_HTTP_WAIT_MS), onQueued);
    this.#calls.add(call);
    const reply = await call.reply;
    this.#calls.delete(call);
    // One request that fails while the key answers others, as when a burst runs out of connections, is no outage.
    const failedAlone = isUnreachable(reply) && !reply.kind && route.heard.lastAtMs(this.#key) > sentAtMs;
    return failedAlone ? { ...reply, kind: 'stalled' } : reply;
  }

  async #overSocket(request: KeyRequest, onQueued?: OnQueued): Promise<LineReply> {
    const { route, sockets } = this.#carriers;
    if (this.#isOver(request)) return OVER;
    if (!this.#socket) {
      this.#socket = sockets.seat(this.#key, this, true);
      if (this.#socket.isDoubtful) this.#checking = this.#check(this.#socket);
    }
    if (this.#checking) await this.#checking;
    if (this.#isOver(request)) return OVER;
    this.#socket ??= sockets.seat(this.#key, this, false);

    const socket = this.#socket;
    const reply = await socket.send(this.#cut(request, MAX_DURATION_MS), onQueued);
    if (socket.wasOpened || !isUnreachable(reply) || reply.kind) return reply;

    // A refused handshake does not say why. Over HTTP, a wrong token is told apart from an outage.
    if (route.transport === 'auto') return this.#overHttp(request, onQueued);
    const status = await this.#overHttp({ op: 'status' });
    return isFailure(status) ? status : reply;
  }

  async #check(socket: KeySocket): Promise<void> {
    const isAlive = await socket.check();
    this.#checking = undefined;
    if (isAlive || this.#socket !== socket) return;
    this.#socket = undefined;
    socket.leave(this, false);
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
