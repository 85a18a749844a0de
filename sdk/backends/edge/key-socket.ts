import type { Cancel } from '../../../src/leasing/runtime.ts';
import {
  type ChannelReply,
  CLOSED,
  isUnreachable,
  type Notice,
  type Unreachable,
  unreachable,
} from '../../../src/leasing/transport.ts';
import { MAX_IDS_PER_SOCKET, MAX_SILENCE_MS } from '../../../src/protocol/limits.ts';
import type { KeyRequest, Ref } from '../../../src/protocol/messages.ts';
import { readMessage } from '../../../src/protocol/replies.ts';
import type { RawSocket } from '../../platform/platform.ts';
import { type Endpoint, heardFrom, keyUrl } from './endpoint.ts';
import { stalled, watchSilence } from './silence.ts';

/** One of the acquisitions that share a socket. */
export interface SocketUser {
  readonly id: string | undefined;
  /** Whether it has `graceMs`, and so must keep its socket. */
  readonly hasGrace: boolean;
  notify(notice: Notice): void;
  socketFailed(socket: KeySocket): void;
}

export interface SocketOwner {
  check(key: string, afresh: boolean): Promise<ChannelReply>;
  /** The socket has brought its first message, or has failed without one. */
  tested(failure?: Unreachable): void;
  /** A user has left. `isIdle` means that it was the last, and that the socket could take another. */
  left(socket: KeySocket, isIdle: boolean): void;
  closed?(socket: KeySocket): void;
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
  readonly key: string;
  /** Whether it has brought any message. Until then, a failure may mean that sockets do not work here at all. */
  hasAnswered = false;
  readonly #endpoint: Endpoint;
  readonly #token: string;
  readonly #raw: RawSocket | undefined;
  readonly #owner: SocketOwner;
  readonly #users = new Set<SocketUser>();
  readonly #pending = new Map<Ref | undefined, Pending>();
  /** The pending requests that have had no reply at all. The others are waiting in the queue. */
  readonly #due = new Set<Ref | undefined>();
  #unsent: string[] | undefined = [];
  #lastRef = 0;
  #isRetired = false;
  #isClosed = false;
  #failure: Unreachable | undefined;
  #heardAtMs = 0;
  #progressAtMs = 0;
  #pong: { promise: Promise<boolean>; resolve(isAlive: boolean): void } | undefined;
  #stopWatch: Cancel | undefined;
  #stopPings: Cancel | undefined;

  constructor(endpoint: Endpoint, key: string, owner: SocketOwner) {
    this.key = key;
    this.#endpoint = endpoint;
    this.#token = endpoint.token;
    this.#owner = owner;
    const closed = () => this.close(unreachable(`The socket to ${endpoint.url} closed.`));
    try {
      const events = {
        opened: () => this.#opened(),
        received: (text: string) => this.#received(text),
        closed,
      };
      this.#raw = endpoint.openSocket(keyUrl(endpoint, 'socket', key), endpoint.token, events);
    } catch {
      queueMicrotask(closed);
    }
  }

  /** Whether it may carry new requests. The service ends a socket's rights with the token that opened it. */
  get isUsable(): boolean {
    return !this.#failure && this.#token === this.#endpoint.token;
  }

  get hasRoom(): boolean {
    return this.isUsable && !this.#isRetired && this.#users.size < MAX_IDS_PER_SOCKET;
  }

  /** Whether closing it would cost its users nothing but prompt news of a forced release. */
  get isSpare(): boolean {
    return this.hasAnswered && this.#pending.size === 0 && !this.#hasGrace();
  }

  /** Whether it has been quiet for so long that it may be half open. */
  get mayBeDead(): boolean {
    return this.hasAnswered && this.#nowMs() - this.#heardAtMs > this.#endpoint.timeoutMs;
  }

  attach(user: SocketUser): void {
    this.#users.add(user);
  }

  /** Unless the user's acquisition is settled, the key may still count it against the socket, which then takes no new users. */
  detach(user: SocketUser, settled: boolean): void {
    if (!this.#users.delete(user)) return;
    this.#isRetired ||= !settled;
    if (this.#users.size === 0 && !this.hasRoom) this.close();
    else this.#owner.left(this, this.#users.size === 0);
  }

  /** Returns whether it answers a ping promptly. If not, it has failed, which is quick to find and is no outage. */
  isAlive(): Promise<boolean> {
    const { host, timeoutMs, url } = this.#endpoint;
    const stall = () => this.#fail(stalled(url));
    return this.#ping().finally(host.clock.after(timeoutMs / 4, stall));
  }

  send(request: KeyRequest, sender: SocketUser): Promise<ChannelReply> {
    if (this.#failure) return Promise.resolve(this.#failure);
    const ref = ++this.#lastRef;
    return new Promise((resolve) => {
      this.#pending.set(ref, { resolve, sender });
      this.#due.add(ref);
      this.#write(JSON.stringify({ ...request, ref }));
    });
  }

  close(failure = CLOSED): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#owner.closed?.(this);
    this.#fail(failure);
    try {
      this.#raw?.close();
    } catch {
      // It was closed already.
    }
  }

  #fail(failure: Unreachable): void {
    if (this.#failure) return;
    this.#failure = failure;
    this.#stopWatch?.();
    this.#stopPings?.();
    if (!this.hasAnswered && failure !== CLOSED) this.#owner.tested(failure);
    if (this.#unsent || this.#users.size === 0) this.close();
    this.#pong?.resolve(false);
    for (const { resolve } of this.#pending.values()) resolve(failure);
    for (const user of [...this.#users]) user.socketFailed(this);
  }

  #hasGrace(): boolean {
    for (const user of this.#users) if (user.hasGrace) return true;
    return false;
  }

  #nowMs(): number {
    return this.#endpoint.host.clock.nowMs();
  }

  #write(text: string): void {
    try {
      if (this.#unsent) this.#unsent.push(text);
      else this.#raw?.send(text);
    } catch {
      this.close(unreachable(`The socket to ${this.#endpoint.url} broke.`));
    }
    this.#updateTimers();
  }

  #ping(): Promise<boolean> {
    if (this.#pong) return this.#pong.promise;
    let resolve!: (isAlive: boolean) => void;
    const promise = new Promise<boolean>((settle) => {
      resolve = settle;
    });
    this.#pong = { promise, resolve };
    this.#write('ping');
    return promise;
  }

  #opened(): void {
    if (this.#failure) return;
    const unsent = this.#unsent ?? [];
    this.#unsent = undefined;
    this.#progressAtMs = this.#nowMs();
    heardFrom(this.#endpoint, this.key);
    for (const text of unsent) this.#write(text);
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
    this.#heardAtMs = this.#nowMs();
    // The runtime answers pings even for an object that is stuck, so a pong is no progress on a request.
    if (message || this.#due.size === 0) this.#progressAtMs = this.#heardAtMs;
    if (!message || !isUnreachable(message as ChannelReply)) heardFrom(this.#endpoint, this.key);
    if (message) this.#dispatch(message);
    else {
      this.#pong?.resolve(true);
      this.#pong = undefined;
    }
    this.#updateTimers();
  }

  #dispatch(message: NonNullable<ReturnType<typeof readMessage>>): void {
    const pending = this.#pending.get(message.ref);
    this.#due.delete(message.ref);
    if (message.status === 'queued') pending?.sender.notify({ type: 'queued', position: message.position });
    else if (message.status === 'lost' || message.status === 'recall') {
      for (const user of this.#users)
        if (user.id === message.id) user.notify({ ...message, type: message.status } as Notice);
    } else {
      // Its token has expired or its secret is gone, so it will refuse everything from now on.
      this.#isRetired ||= message.status === 'unauthorized';
      this.#pending.delete(message.ref);
      pending?.resolve(message);
    }
  }

  /** Watches for silence exactly while something is due, and pings while anyone waits or has a grace. */
  #updateTimers(): void {
    if (this.#failure) return;
    const endpoint = this.#endpoint;
    if (this.#due.size > 0 || this.#pong) {
      const watch = { key: this.key, check: this.#owner.check, progressAtMs: () => this.#progressAtMs };
      this.#stopWatch ??= watchSilence(endpoint, watch, (failure) => this.#fail(failure));
    } else {
      this.#stopWatch?.();
      this.#stopWatch = undefined;
    }
    const needsPings = () => this.#pending.size > this.#due.size || this.#hasGrace();
    if (this.#stopPings || !needsPings()) return;
    this.#stopPings = endpoint.host.clock.after(Math.min(endpoint.timeoutMs, MAX_SILENCE_MS / 3), () => {
      this.#stopPings = undefined;
      if (needsPings()) void this.#ping();
    });
  }
}
