import type { Cancel } from '../../../../src/leasing/runtime.ts';
import type { Endpoint } from '../endpoint.ts';
import type { Http } from '../http.ts';
import type { SocketUser } from '../key-socket.ts';
import { Sockets } from '../sockets.ts';
import type { Overflow } from './overflow.ts';
import { SharedSocket } from './shared-socket.ts';

/** Sockets and waits over HTTP together. Only a lease with a grace may go beyond this. */
const MAX_CONNECTIONS = 256;
/** A holder can do without a socket, so it takes one only while fewer than this are open. */
const MAX_OPTIONAL_SOCKETS = 128;
const MAX_IDLE = 64;
const IDLE_MS = 30_000;

/** Shares a client's sockets among its calls, and keeps its lasting connections within a budget. */
export class SocketPool extends Sockets {
  readonly #overflow: Overflow;
  readonly #byKey = new Map<string, Set<SharedSocket>>();
  /** Oldest first. */
  readonly #sockets = new Set<SharedSocket>();
  /** Longest idle first. */
  readonly #idle = new Map<SharedSocket, Cancel>();
  #httpWaits = 0;

  constructor(endpoint: Endpoint, http: Http, overflow: Overflow) {
    super(endpoint, http);
    this.#overflow = overflow;
  }

  /** Whether a key that is used again is worth a socket, which would otherwise push out one as likely to be used. */
  wouldKeep(key: string): boolean {
    return this.#byKey.has(key) || this.#idle.size < MAX_IDLE;
  }

  /** Whether the budget has a socket for this holder. */
  hasRoomFor(key: string, user: Pick<SocketUser, 'hasGrace'>): boolean {
    return user.hasGrace || this.#connections() < MAX_OPTIONAL_SOCKETS || this.#withRoom(key) !== undefined;
  }

  override attach(key: string, user: SocketUser, isUrgent: boolean): SharedSocket | undefined {
    const open = this.#withRoom(key);
    if (open) {
      this.#endIdling(open);
      open.attach(user);
      return open;
    }
    if (!(isUrgent ? this.#makeRoom() || user.hasGrace : this.hasRoomFor(key, user))) return undefined;
    return super.attach(key, user, isUrgent) as SharedSocket | undefined;
  }

  protected override open(key: string, user: SocketUser): SharedSocket {
    const socket = new SharedSocket(this.endpoint, key, this, user);
    this.#byKey.set(key, (this.#byKey.get(key) ?? new Set()).add(socket));
    this.#sockets.add(socket);
    return socket;
  }

  /** Counts a wait over HTTP against the budget, until the result is called. It returns nothing if there is no room. */
  reserve(key: string): Cancel | undefined {
    if (!this.#makeRoom()) return undefined;
    this.#httpWaits++;
    return () => {
      this.#httpWaits--;
      this.#overflow.wakeFirst(key);
    };
  }

  left(socket: SharedSocket, isIdle: boolean): void {
    if (isIdle) {
      this.#idle.set(
        socket,
        this.endpoint.host.clock.after(IDLE_MS, () => socket.close()),
      );
      if (this.#idle.size > MAX_IDLE) this.#idle.keys().next().value?.close();
    }
    this.#overflow.wakeFirst(socket.key);
  }

  closed(socket: SharedSocket): void {
    const sockets = this.#byKey.get(socket.key);
    if (sockets?.delete(socket) && sockets.size === 0) this.#byKey.delete(socket.key);
    this.#sockets.delete(socket);
    this.#endIdling(socket);
    this.#overflow.wakeFirst(socket.key);
  }

  close(): void {
    for (const socket of this.#sockets) socket.close();
  }

  #connections(): number {
    return this.#sockets.size + this.#httpWaits;
  }

  /** It prefers a socket that is known to work. */
  #withRoom(key: string): SharedSocket | undefined {
    let maybeDead: SharedSocket | undefined;
    for (const socket of this.#byKey.get(key) ?? []) {
      if (socket.hasRoom && !socket.mayBeDead) return socket;
      if (socket.hasRoom) maybeDead ??= socket;
    }
    return maybeDead;
  }

  /** If the budget is used up, this closes a socket that is idle or has only holders, who will renew over HTTP. */
  #makeRoom(): boolean {
    for (const socket of this.#sockets) {
      if (this.#connections() < MAX_CONNECTIONS) break;
      if (socket.isSpare) socket.close();
    }
    return this.#connections() < MAX_CONNECTIONS;
  }

  #endIdling(socket: SharedSocket): void {
    this.#idle.get(socket)?.();
    this.#idle.delete(socket);
  }
}
