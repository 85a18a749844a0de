import type { Fetch, OpenSocket } from '../../platform/platform.ts';
import { passEvents, type StandardSocket } from '../../platform/standard-socket.ts';

interface UpgradedSocket extends StandardSocket {
  accept(): void;
}

/** Opens sockets the way that Workers do: by a `fetch` whose response carries one. Service bindings need this. */
export function socketsThrough(fetch: Fetch, userAgent?: string): OpenSocket {
  return (url, token, events) => {
    const handshake = new AbortController();
    let socket: UpgradedSocket | undefined;

    const headers = {
      upgrade: 'websocket',
      authorization: `Bearer ${token}`,
      ...(userAgent && { 'user-agent': userAgent }),
    };
    Promise.resolve(fetch(url, { headers, redirect: 'manual', signal: handshake.signal }))
      .then((response) => {
        socket = (response as { webSocket?: UpgradedSocket }).webSocket;
        if (!socket) {
          events.closed();
          return response.body?.cancel();
        }
        socket.accept();
        passEvents(socket, events);
        return handshake.signal.aborted ? socket.close(1000) : events.opened();
      })
      .catch(() => events.closed());
    return {
      send(text) {
        return socket?.send(text);
      },
      close() {
        return socket ? socket.close(1000) : handshake.abort();
      },
    };
  };
}
