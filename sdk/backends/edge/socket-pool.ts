import { unreachable } from '../../../src/leasing/link.ts';
import { KeySocket, type Rider } from './key-socket.ts';
import type { Route } from './route.ts';

/** A client's sockets, by key. In a Worker it stays empty: there, each line has a socket of its own. */
export class SocketPool {
  readonly #route: Route;
  readonly #byKey = new Map<string, KeySocket[]>();

  constructor(route: Route) {
    this.#route = route;
  }

  /** Seats the rider on a socket with room, preferring one that is known to work. */
  seat(key: string, rider: Rider, allowDoubtful: boolean): KeySocket {
    const withRoom = this.#byKey.get(key)?.filter((each) => each.hasRoom) ?? [];
    const doubtful = allowDoubtful ? withRoom[0] : undefined;
    const socket = withRoom.find((each) => !each.isDoubtful) ?? doubtful ?? this.#open(key);
    socket.join(rider);
    return socket;
  }

  close(): void {
    for (const socket of [...this.#byKey.values()].flat())
      socket.end(unreachable('The client was closed.', 'silent'));
  }

  #open(key: string): KeySocket {
    const socket: KeySocket = new KeySocket(this.#route, key, () => {
      const others = this.#byKey.get(key)?.filter((each) => each !== socket) ?? [];
      if (others.length > 0) this.#byKey.set(key, others);
      else this.#byKey.delete(key);
    });
    if (this.#route.platform.sharesIo) this.#byKey.set(key, [...(this.#byKey.get(key) ?? []), socket]);
    return socket;
  }
}
