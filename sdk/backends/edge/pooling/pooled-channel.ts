import { type ChannelReply, CLOSED, isUnreachable, type Notice } from '../../../../src/leasing/transport.ts';
import type { AcquireRequest, KeyRequest, Terms } from '../../../../src/protocol/messages.ts';
import { type Connections, EdgeChannel } from '../edge-channel.ts';
import type { Overflow, Waiter } from './overflow.ts';
import type { RenewalBatches } from './renewal-batches.ts';
import type { SharedSocket } from './shared-socket.ts';
import type { SocketPool } from './socket-pool.ts';

/** What the calls of one client have in common, beyond what a Worker allows. */
export interface Pool extends Connections {
  sockets: SocketPool;
  overflow: Overflow;
  batches: RenewalBatches;
  /** For each key, the try over HTTP that later calls of this client must not overtake. */
  tries: Map<string, Promise<ChannelReply>>;
  /** Notes a use of the key. It returns whether the key was used so lately that it is worth a socket. */
  repeats(key: string): boolean;
}

/** A channel that shares the client's connections, keeps to their budget, and keeps its turn among the client's calls. */
export class PooledChannel extends EdgeChannel {
  readonly #pool: Pool;
  readonly #key: string;

  constructor(pool: Pool, key: string, id?: string, terms?: Terms) {
    super(pool, key, id, terms);
    this.#pool = pool;
    this.#key = key;
  }

  override notify(notice: Notice): void {
    const mustDoWithout =
      notice.type === 'needs-socket' && !this.socket && !this.#pool.sockets.hasRoomFor(this.#key, this);
    if (!mustDoWithout) super.notify(notice);
  }

  override close(settled: boolean): void {
    super.close(settled);
    if (this.id) this.#pool.batches.cancel(this.id);
  }

  protected override async acquire(request: AcquireRequest, isFirst: boolean): Promise<ChannelReply> {
    const { endpoint, tries } = this.#pool;
    const repeats = this.#pool.repeats(this.#key);
    const ahead = isFirst && endpoint.transport !== 'http' && tries.get(this.#key);
    if (ahead) {
      const reply = await ahead;
      // The key has been silent for this call too.
      if (reply !== CLOSED && isUnreachable(reply) && reply.kind === 'silent') return reply;
      if (reply.status === 'timeout') this.mayBeFree = false;
      if (request.waitMs !== 0) return this.wait(request, true);
    }
    return super.acquire(request, isFirst, repeats);
  }

  /** It returns the very promise that later calls await, so that this call goes on before they do. */
  protected override tryKey(request: AcquireRequest, isFirst?: boolean): Promise<ChannelReply> {
    const { tries } = this.#pool;
    const trying = super.tryKey(request);
    if (isFirst) {
      tries.set(this.#key, trying);
      void trying.then(() => tries.get(this.#key) === trying && tries.delete(this.#key));
    }
    return trying;
  }

  /** Waits on a socket, or else over HTTP, or else in the client until the budget has a connection. */
  protected override async wait(request: AcquireRequest, hasJustAnswered: boolean): Promise<ChannelReply> {
    const { sockets, overflow } = this.#pool;
    const waiter: Waiter = {
      waitOnKey: async (onRoom) => {
        const onSocket = await this.overSocket(request, true, onRoom);
        const free = !onSocket && sockets.reserve(this.#key);
        if (!free) return onSocket;
        onRoom?.();
        const reply = await this.waitOverHttp(request, hasJustAnswered);
        free();
        return reply;
      },
      tryKey: () => this.tryKey(request),
      waitingInClient: (wake) => {
        this.aborts.add(wake);
        if (this.isOver(request)) wake();
        else this.notify({ type: 'waiting', mayBeFree: this.mayBeFree });
      },
    };
    if (!this.socket) return overflow.wait(this.#key, waiter);
    return (await waiter.waitOnKey()) ?? this.wait(request, false);
  }

  /** A renewal that nobody is waiting for goes in a batch. */
  protected override overHttp(request: KeyRequest, dueAtMs?: number): Promise<ChannelReply> {
    if (request.op !== 'renew' || dueAtMs === undefined || this.isOver(request))
      return super.overHttp(request);
    return this.#pool.batches
      .renew(this.#key, request.id, dueAtMs)
      .then((reply) => this.afterHttp(request, reply));
  }

  /** A socket from the pool may have died while it was idle, so one that has been quiet is pinged first. */
  protected override async overSocket(
    request: KeyRequest,
    isUrgent: boolean,
    onAttached?: () => void,
  ): Promise<ChannelReply | undefined> {
    if (this.isOver(request)) return CLOSED;
    const isNew = !this.socket;
    const socket = (this.socket ?? this.attach(isUrgent)) as SharedSocket | undefined;
    if (!socket) return undefined;
    onAttached?.();
    if (isNew && socket.mayBeDead && !(await socket.isAlive())) return this.overSocket(request, isUrgent);
    return this.isOver(request) ? CLOSED : await this.sendOn(socket, request);
  }
}
