import type { Cancel } from '../../../src/leasing/runtime.ts';
import {
  type ChannelReply,
  CLOSED,
  isUnreachable,
  type Notice,
  type Unreachable,
  unreachable,
} from '../../../src/leasing/transport.ts';
import { MAX_SILENCE_MS } from '../../../src/protocol/limits.ts';
import type { KeyRequest, Ref } from '../../../src/protocol/messages.ts';
import { readMessage } from '../../../src/protocol/replies.ts';
import type { RawSocket } from '../../platform/platform.ts';
import { type Endpoint, heardFrom, keyUrl } from './endpoint.ts';
import type { Http } from './http.ts';
import { watchSilence } from './silence.ts';

/** An acquisition that uses a socket. */
export interface SocketUser {
  readonly id: string | undefined;
  /** Whether it has `graceMs`, and so must keep its socket. */
  readonly hasGrace: boolean;
  notify(notice: Notice): void;
  socketFailed(socket: KeySocket): void;
}

export interface SocketOwner {
  readonly http: Http;
  /** The socket has brought its first message, or has failed without one. */
  tested(failure?: Unreachable): void;
}

interface Pending {
  resolve(reply: ChannelReply): void;
  sender: SocketUser;
}

/**
 * One WebSocket to one key. It matches replies to requests, and pings while anyone waits or has a grace.
 *
 * A socket that has gone quiet fails its requests, but stays open until its users have moved to another
 * connection. If it was only slow, closing it first would cost a waiter its place, and start a holder's grace.
 */
export class KeySocket {
  readonly #key: string;
  /** Whether it has brought any message. Until then, a failure may mean that sockets do not work here at all. */
  hasAnswered = false;
  readonly #endpoint: Endpoint;
  readonly #token: string;
  readonly #raw: RawSocket | undefined;
  readonly #owner: SocketOwner;
  protected readonly users = new Set<SocketUser>();
  protected readonly pending = new Map<Ref | undefined, Pending>();
  /** The pending requests that have had no reply at all. The others are waiting in the queue. */
  readonly #due = new Set<Ref | undefined>();
  #unsent: string[] | undefined = [];
  #lastRef = 0;
  #isClosed = false;
  #failure: Unreachable | undefined;
  #progressAtMs = 0;
  #isPinging = false;
  #stopWatch: Cancel | undefined;
  #stopPings: Cancel | undefined;

  constructor(endpoint: Endpoint, key: string, owner: SocketOwner, user: SocketUser) {
    this.users.add(user);
    this.#key = key;
    this.#endpoint = endpoint;
    this.#token = endpoint.token;
    this.#owner = owner;
    try {
      this.#raw = endpoint.openSocket(keyUrl(endpoint, 'socket', key), endpoint.token, {
        opened: this.#opened.bind(this),
        received: this.#received.bind(this),
        closed: this.#closed.bind(this),
      });
    } catch {
      queueMicrotask(() => this.#closed());
    }
  }

  /** Whether it may carry new requests. The service ends a socket's rights with the token that opened it. */
  get isUsable(): boolean {
    return !this.#failure && this.#token === this.#endpoint.token;
  }

  /** The socket has one user, unless it is a `SharedSocket`. */
  detach(_user: SocketUser, _settled: boolean): void {
    this.close();
  }

  send(request: KeyRequest, sender: SocketUser): Promise<ChannelReply> {
    if (this.#failure) return Promise.resolve(this.#failure);
    const ref = ++this.#lastRef;
    return new Promise((resolve) => {
      this.pending.set(ref, { resolve, sender });
      this.#due.add(ref);
      this.#write(JSON.stringify({ ...request, ref }));
    });
  }

  close(failure = CLOSED): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.fail(failure);
    try {
      this.#raw?.close();
    } catch {
      // It was closed already.
    }
  }

  protected fail(failure: Unreachable): void {
    if (this.#failure) return;
    // Only the channel knows whether its call is over, so to its requests a closed socket is a failure like any other.
    this.#failure = failure === CLOSED ? unreachable(failure.message) : failure;
    this.#stopWatch?.();
    this.#stopPings?.();
    if (!this.hasAnswered && failure !== CLOSED) this.#owner.tested(failure);
    if (this.#unsent || this.users.size === 0) this.close();
    for (const { resolve } of this.pending.values()) resolve(this.#failure);
    for (const user of [...this.users]) user.socketFailed(this);
  }

  protected hasGrace(): boolean {
    return [...this.users].some((user) => user.hasGrace);
  }

  #needsPings(): boolean {
    return this.pending.size > this.#due.size || this.hasGrace();
  }

  #nowMs(): number {
    return this.#endpoint.host.clock.nowMs();
  }

  #write(text: string): void {
    try {
      if (this.#unsent) this.#unsent.push(text);
      else this.#raw?.send(text);
    } catch {
      this.#closed();
    }
    this.#updateTimers();
  }

  protected ping(): void {
    if (this.#isPinging) return;
    this.#isPinging = true;
    this.#write('ping');
  }

  #opened(): void {
    if (this.#failure) return;
    const unsent = this.#unsent ?? [];
    this.#unsent = undefined;
    this.#progressAtMs = this.#nowMs();
    heardFrom(this.#endpoint, this.#key);
    for (const text of unsent) this.#write(text);
  }

  #closed(): void {
    // The loss of a socket that worked says nothing of the service, so it must not start the count to an outage.
    this.close(
      unreachable(`The socket to ${this.#endpoint.url} closed.`, this.hasAnswered ? 'stalled' : undefined),
    );
  }

  #received(text: string): void {
    if (this.#failure) return;
    const message = text === 'pong' ? undefined : readMessage(text);
    if (!message && text !== 'pong') {
      this.close(unreachable(`${this.#endpoint.url} sent a frame that is not Herdlock's. Check the url.`));
      return;
    }
    if (!this.hasAnswered) this.#owner.tested();
    this.hasAnswered = true;
    // The runtime answers pings even for an object that is stuck, so a pong is no progress on a request.
    if (message || this.#due.size === 0) this.#progressAtMs = this.#nowMs();
    if (!message || !isUnreachable(message as ChannelReply)) heardFrom(this.#endpoint, this.#key);
    this.dispatch(message);
    this.#updateTimers();
  }

  /** A pong is no message. */
  protected dispatch(message: ReturnType<typeof readMessage>): void {
    if (!message) {
      this.#isPinging = false;
      return;
    }
    const pending = this.pending.get(message.ref);
    this.#due.delete(message.ref);
    if (message.status === 'queued') pending?.sender.notify({ type: 'queued', position: message.position });
    else if (message.status === 'lost' || message.status === 'recall') {
      for (const user of this.users)
        if (user.id === message.id) user.notify({ ...message, type: message.status } as Notice);
    } else {
      this.pending.delete(message.ref);
      pending?.resolve(message);
    }
  }

  /** Watches for silence exactly while something is due, and pings while anyone waits or has a grace. */
  #updateTimers(): void {
    if (this.#failure) return;
    const endpoint = this.#endpoint;
    if (this.#due.size > 0 || this.#isPinging) {
      // HTTP is first tried after a quarter of a timeout, and must then have a whole one.
      const watch = {
        key: this.#key,
        http: this.#owner.http,
        progressAtMs: () => this.#progressAtMs,
        silentTimeouts: 1.25,
      };
      this.#stopWatch ??= watchSilence(endpoint, watch, (failure) => this.fail(failure));
    } else {
      this.#stopWatch?.();
      this.#stopWatch = undefined;
    }
    if (this.#stopPings || !this.#needsPings()) return;
    this.#stopPings = endpoint.host.clock.after(
      Math.min(0.75 * endpoint.timeoutMs, MAX_SILENCE_MS / 3),
      () => {
        this.#stopPings = undefined;
        if (this.#needsPings()) this.ping();
      },
    );
  }
}
