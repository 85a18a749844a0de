import { MAX_IDS_PER_SOCKET, MAX_SILENCE_MS } from '../../../src/core/limits.ts';
import type { KeyRequest, LossReason, Ref } from '../../../src/core/messages.ts';
import {
  isUnreachable,
  type LineReply,
  OVER,
  type Unreachable,
  unreachable,
} from '../../../src/leasing/link.ts';
import type { Cancel } from '../../../src/leasing/runtime.ts';
import type { RawSocket } from '../../platform/platform.ts';
import { CONNECT_STALL_TIMEOUTS } from './http.ts';
import { keyUrl, type Route } from './route.ts';
import { watchSilence } from './silence.ts';
import { readMessage } from './wire.ts';

const STALL_TIMEOUTS = 5;

/** A line that has one of a socket's 16 seats. */
export interface Rider {
  readonly id: string | undefined;
  lose(reason: LossReason): void;
  socketEnded(socket: KeySocket): void;
}

export interface SocketOwner {
  /** Its last rider has left, and it could take another. */
  idle(socket: KeySocket): void;
  ended(socket: KeySocket, key: string): void;
}

interface Pending {
  resolve(reply: LineReply): void;
  onQueued: ((position: number) => void) | undefined;
}

/** One WebSocket to one key. It matches replies to requests, pings while any wait, and ends itself on silence. */
export class KeySocket {
  wasOpened = false;
  readonly #route: Route;
  readonly #key: string;
  readonly #raw: RawSocket | undefined;
  readonly #owner: SocketOwner;
  readonly #riders = new Set<Rider>();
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

  constructor(route: Route, key: string, owner: SocketOwner) {
    this.#route = route;
    this.#key = key;
    this.#owner = owner;
    const closed = () => {
      this.end(
        unreachable(
          this.wasOpened ? `${route.url} closed the socket.` : `Could not open a socket to ${route.url}.`,
        ),
      );
    };
    try {
      const events = {
        opened: () => this.#opened(),
        received: (text: string) => this.#received(text),
        closed,
      };
      this.#raw = route.openSocket(keyUrl(route, 'socket', key), route.token, events);
    } catch {
      queueMicrotask(closed);
    }
    this.#rewatch();
  }

  get hasRoom(): boolean {
    return !this.#retired && this.#riders.size < MAX_IDS_PER_SOCKET;
  }

  /** Whether it has been quiet for so long that it may be half open. */
  get isDoubtful(): boolean {
    return this.wasOpened && this.#nowMs() - this.#heardAtMs > this.#route.timeoutMs;
  }

  join(rider: Rider): void {
    this.#riders.add(rider);
  }

  /** If the key may still count the rider's seat as taken, the socket takes no new riders. */
  leave(rider: Rider, settled: boolean): void {
    if (!this.#riders.delete(rider)) return;
    this.#retired ||= !settled;
    if (this.#riders.size > 0) return;
    if (this.#retired) this.end();
    else this.#owner.idle(this);
  }

  /** Whether it answers a ping promptly. A dead socket found this way costs little and is no outage. */
  check(): Promise<boolean> {
    const { platform, timeoutMs } = this.#route;
    return new Promise((resolve) => {
      const cancel = platform.clock.after(timeoutMs / 4, () => resolve(false));
      void this.#ping().then(resolve).then(cancel);
    });
  }

  send(request: KeyRequest, onQueued?: Pending['onQueued']): Promise<LineReply> {
    if (this.#failure) return Promise.resolve(this.#failure);
    const ref = ++this.#lastRef;
    return new Promise((resolve) => {
      this.#pending.set(ref, { resolve, onQueued });
      this.#due.add(ref);
      this.#write(JSON.stringify({ ...request, ref }));
    });
  }

  end(failure = OVER): void {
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
    const riders = [...this.#riders];
    this.#riders.clear();
    for (const rider of riders) rider.socketEnded(this);
  }

  #nowMs(): number {
    return this.#route.platform.clock.nowMs();
  }

  #write(text: string): void {
    try {
      if (this.wasOpened) this.#raw?.send(text);
      else this.#unsent.push(text);
    } catch {
      this.end(unreachable(`The socket to ${this.#route.url} broke.`));
    }
    this.#rewatch();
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
    this.#rewatch();
  }

  #dispatch(message: ReturnType<typeof readMessage>): void {
    if (!message) {
      this.end(unreachable(`${this.#route.url} sent a frame that is not Herdlock's. Check the url.`));
      return;
    }
    const pending = this.#pending.get(message.ref);
    this.#due.delete(message.ref);
    if (!isUnreachable(message as LineReply)) this.#heard(true);
    if (message.status === 'queued') pending?.onQueued?.(message.position);
    else if (message.status === 'lost') {
      for (const rider of this.#riders) if (rider.id === message.id) rider.lose(message.reason);
    } else {
      this.#pending.delete(message.ref);
      pending?.resolve(message);
    }
  }

  #heard(isProgress: boolean): void {
    this.#heardAtMs = this.#nowMs();
    if (isProgress) this.#progressAtMs = this.#heardAtMs;
    this.#route.heard.touch(this.#key);
  }

  /** Watches for silence exactly while something is due, and pings while anyone waits. */
  #rewatch(): void {
    if (this.#failure) return;
    const route = this.#route;
    if (!this.wasOpened || this.#due.size > 0 || this.#pong) {
      const stallTimeouts = this.wasOpened ? STALL_TIMEOUTS : CONNECT_STALL_TIMEOUTS;
      const watch = { key: this.#key, stallTimeouts, progressAtMs: () => this.#progressAtMs };
      this.#stopWatch ??= watchSilence(route, watch, (failure) => this.end(failure));
    } else {
      this.#stopWatch?.();
      this.#stopWatch = undefined;
    }
    if (this.#pending.size === this.#due.size) return;
    this.#stopPings ??= route.platform.clock.after(Math.min(route.timeoutMs, MAX_SILENCE_MS / 3), () => {
      this.#stopPings = undefined;
      if (this.#pending.size > this.#due.size) void this.#ping();
    });
  }
}
