import type { Cancel } from '../../../src/leasing/runtime.ts';
import { KeySocket, type Rider, type SocketOwner } from './key-socket.ts';
import type { Route } from './route.ts';

const IDLE_MS = 30_000;
/** Each is a file descriptor of the application's, and a stream of new keys would use them all up. */
const MAX_IDLE = 64;

/** A client's sockets, by key. In a Worker it stays empty: there, each line has a socket of its own. */
export class SocketPool implements SocketOwner {
  readonly #route: Route;
  readonly #byKey = new Map<string, Set<KeySocket>>();
  /** Longest idle first. */
  readonly #idle = new Map<KeySocket, Cancel>();

  constructor(route: Route) {
    this.#route = route;
  }

  /** Seats the rider on a socket with room, preferring one that is known to work. */
  seat(key: string, rider: Rider, allowDoubtful: boolean): KeySocket {
    const sockets = this.#byKey.get(key) ?? new Set();
    const withRoom = [...sockets].filter((each) => each.hasRoom);
    const doubtful = allowDoubtful ? withRoom[0] : undefined;
    const socket =
      withRoom.find((each) => !each.isDoubtful) ?? doubtful ?? new KeySocket(this.#route, key, this);
    if (this.#route.platform.sharesIo) this.#byKey.set(key, sockets.add(socket));
    this.#endIdling(socket);
    socket.join(rider);
    return socket;
  }

  /** When the pool is full, a socket for another key would only push out one that is as likely to be used. */
  welcomes(key: string): boolean {
    return this.#byKey.has(key) || this.#idle.size < MAX_IDLE;
  }

  idle(socket: KeySocket): void {
    const { clock, sharesIo } = this.#route.platform;
    if (sharesIo)
      this.#idle.set(
        socket,
        clock.after(IDLE_MS, () => socket.end()),
      );
    else socket.end();
    if (this.#idle.size > MAX_IDLE) this.#idle.keys().next().value?.end();
  }

  ended(socket: KeySocket, key: string): void {
    const sockets = this.#byKey.get(key);
    if (sockets?.delete(socket) && sockets.size === 0) this.#byKey.delete(key);
    this.#endIdling(socket);
  }

  close(): void {
    for (const sockets of this.#byKey.values()) for (const socket of sockets) socket.end();
  }

  #endIdling(socket: KeySocket): void {
    this.#idle.get(socket)?.();
    this.#idle.delete(socket);
  }
}
