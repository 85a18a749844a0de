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
import { type Endpoint, keyUrl } from './endpoint.ts';
import { CONNECT_STALL_TIMEOUTS } from './http.ts';
import { watchSilence } from './silence.ts';

const STALL_TIMEOUTS = 5;

/** One of the acquisitions that share a socket. */
export interface SocketUser {
  readonly id: string | undefined;
  notify(notice: Notice): void;
  socketEnded(socket: KeySocket): void;
}

export interface SocketOwner {
  /** Its last user has left, and it could take another. */
  idle(socket: KeySocket): void;
  ended(socket: KeySocket, key: string): void;
}

interface Pending {
  resolve(reply: ChannelReply): void;
  sender: SocketUser;
}

/** One WebSocket to one key. It matches replies to requests, pings while any wait, and ends itself on silence. */
export class KeySocket {
  wasOpened = false;
  readonly #endpoint: Endpoint;
  readonly #key: string;
  readonly #raw: RawSocket | undefined;
  readonly #owner: SocketOwner;
  readonly #users = new Set<SocketUser>();
  readonly #pending = new Map<Ref | undefined, Pending>();
  /** The pending requests that have had no reply at all. The others are waiting in the queue. */
  readonly #due = new Set<Ref | undefined>();
  #unsent: string[] = [];
  #lastRef = 0;
  #retired = false;
  #failure: Unreachable | undefined;
  #heardAtMs = 0;
  #progressAtMs = 0;
  #pong: { promise: Promise<boolean>; resolve(isAlive: boolean): void } | undefined;
  #stopWatch: Cancel | undefined;
  #stopPings: Cancel | undefined;

  constructor(endpoint: Endpoint, key: string, owner: SocketOwner) {
    this.#endpoint = endpoint;
    this.#key = key;
    this.#owner = owner;
    const closed = () => {
      this.end(
        unreachable(
          this.wasOpened
            ? `${endpoint.url} closed the socket.`
            : `Could not open a socket to ${endpoint.url}.`,
        ),
      );
    };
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
    this.#updateTimers();
  }

  get hasRoom(): boolean {
    return !this.#retired && this.#users.size < MAX_IDS_PER_SOCKET;
  }

  /** Whether it has been quiet for so long that it may be half open. */
  get mayBeDead(): boolean {
    return this.wasOpened && this.#nowMs() - this.#heardAtMs > this.#endpoint.timeoutMs;
  }

  attach(user: SocketUser): void {
    this.#users.add(user);
  }

  /** Unless the user's acquisition is settled, the key may still count it against the socket, which then takes no new users. */
  detach(user: SocketUser, settled: boolean): void {
    if (!this.#users.delete(user)) return;
    this.#retired ||= !settled;
    if (this.#users.size > 0) return;
    if (this.#retired) this.end();
    else this.#owner.idle(this);
  }

  /** Returns whether it answers a ping promptly. Finding a dead socket this way is quick, and is no outage. */
  check(): Promise<boolean> {
    const { host, timeoutMs } = this.#endpoint;
    return new Promise((resolve) => {
      const cancel = host.clock.after(timeoutMs / 4, () => resolve(false));
      void this.#ping().then(resolve).then(cancel);
    });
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

  end(failure = CLOSED): void {
    if (this.#failure) return;
    this.#failure = failure;
    this.#retired = true;
    for (const stop of [this.#stopWatch, this.#stopPings]) stop?.();
    try {
      this.#raw?.close();
    } catch {
      // It was closed already.
    }
    this.#owner.ended(this, this.#key);
    this.#pong?.resolve(false);
    for (const { resolve } of this.#pending.values()) resolve(failure);
    const users = [...this.#users];
    this.#users.clear();
    for (const user of users) user.socketEnded(this);
  }

  #nowMs(): number {
    return this.#endpoint.host.clock.nowMs();
  }

  #write(text: string): void {
    try {
      if (this.wasOpened) this.#raw?.send(text);
      else this.#unsent.push(text);
    } catch {
      this.end(unreachable(`The socket to ${this.#endpoint.url} broke.`));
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
    this.wasOpened = true;
    this.#heard(true);
    this.#stopWatch?.();
    this.#stopWatch = undefined;
    for (const text of this.#unsent.splice(0)) this.#write(text);
  }

  #received(text: string): void {
    if (this.#failure) return;
    if (text === 'pong') {
      // The runtime answers pings even for an object that is stuck, so a pong is no progress on a request.
      this.#heard(this.#due.size === 0);
      this.#pong?.resolve(true);
      this.#pong = undefined;
    } else this.#dispatch(readMessage(text));
    this.#updateTimers();
  }

  #dispatch(message: ReturnType<typeof readMessage>): void {
    if (!message) {
      this.end(unreachable(`${this.#endpoint.url} sent a frame that is not Herdlock's. Check the url.`));
      return;
    }
    const pending = this.#pending.get(message.ref);
    this.#due.delete(message.ref);
    if (!isUnreachable(message as ChannelReply)) this.#heard(true);
    if (message.status === 'queued') pending?.sender.notify({ type: 'queued', position: message.position });
    else if (message.status === 'lost') {
      for (const user of this.#users)
        if (user.id === message.id) user.notify({ type: 'lost', reason: message.reason });
    } else {
      this.#pending.delete(message.ref);
      pending?.resolve(message);
    }
  }

  #heard(isProgress: boolean): void {
    this.#heardAtMs = this.#nowMs();
    if (isProgress) this.#progressAtMs = this.#heardAtMs;
    this.#endpoint.heard.touch(this.#key);
  }

  /** Watches for silence exactly while something is due, and pings while anyone waits. */
  #updateTimers(): void {
    if (this.#failure) return;
    const endpoint = this.#endpoint;
    if (!this.wasOpened || this.#due.size > 0 || this.#pong) {
      const stallTimeouts = this.wasOpened ? STALL_TIMEOUTS : CONNECT_STALL_TIMEOUTS;
      const watch = { key: this.#key, stallTimeouts, progressAtMs: () => this.#progressAtMs };
      this.#stopWatch ??= watchSilence(endpoint, watch, (failure) => this.end(failure));
    } else {
      this.#stopWatch?.();
      this.#stopWatch = undefined;
    }
    if (this.#pending.size === this.#due.size) return;
    this.#stopPings ??= endpoint.host.clock.after(Math.min(endpoint.timeoutMs, MAX_SILENCE_MS / 3), () => {
      this.#stopPings = undefined;
      if (this.#pending.size > this.#due.size) void this.#ping();
    });
  }
}
