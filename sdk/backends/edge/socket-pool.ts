import type { Cancel } from '../../../src/leasing/runtime.ts';
import type { Endpoint } from './endpoint.ts';
import { KeySocket, type SocketOwner, type SocketUser } from './key-socket.ts';

const IDLE_MS = 30_000;

/** A client's sockets, by key. In a Worker it stays empty: there, each channel has a socket of its own. */
export class SocketPool implements SocketOwner {
  readonly #endpoint: Endpoint;
  readonly #byKey: Map<string, Set<KeySocket>>;
  readonly #maxIdle: number;
  /** Longest idle first. */
  readonly #idle = new Map<KeySocket, Cancel>();

  constructor(endpoint: Endpoint, maxIdle: number) {
    this.#endpoint = endpoint;
    this.#byKey = endpoint.host.shared.map();
    this.#maxIdle = maxIdle;
  }

  /** Attaches the user to a socket with room, preferring one that is known to work. */
  attach(key: string, user: SocketUser, allowMaybeDead: boolean): KeySocket {
    const sockets = this.#byKey.get(key) ?? new Set();
    const withRoom = [...sockets].filter((each) => each.hasRoom);
    const maybeDead = allowMaybeDead ? withRoom[0] : undefined;
    const socket =
      withRoom.find((each) => !each.mayBeDead) ?? maybeDead ?? new KeySocket(this.#endpoint, key, this);
    this.#byKey.set(key, sockets.add(socket));
    this.#endIdling(socket);
    socket.attach(user);
    return socket;
  }

  /** When the pool is full, a socket for another key would only push out one that is as likely to be used. */
  hasRoomFor(key: string): boolean {
    return this.#byKey.has(key) || this.#idle.size < this.#maxIdle;
  }

  idle(socket: KeySocket): void {
    this.#idle.set(
      socket,
      this.#endpoint.host.clock.after(IDLE_MS, () => socket.end()),
    );
    if (this.#idle.size > this.#maxIdle) this.#idle.keys().next().value?.end();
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
