import type { Fetch, OpenSocket } from '../../platform/platform.ts';
import { listenTo, type StandardSocket } from '../../platform/standard-socket.ts';

interface UpgradedSocket extends StandardSocket {
  accept(): void;
}

/** Opens sockets the way that Workers do: by a `fetch` whose response carries one. Service bindings need this. */
export function socketsThrough(fetch: Fetch, userAgent?: string): OpenSocket {
  return (url, token, events) => {
    const handshake = new AbortController();
    let socket: UpgradedSocket | undefined;

    async function open(): Promise<void> {
      const headers = {
        upgrade: 'websocket',
        authorization: `Bearer ${token}`,
        ...(userAgent && { 'user-agent': userAgent }),
      };
      const response = await fetch(url, { headers, redirect: 'manual', signal: handshake.signal });
      socket = (response as { webSocket?: UpgradedSocket | null }).webSocket ?? undefined;
      if (!socket) {
        events.closed();
        return response.body?.cancel();
      }
      socket.accept();
      // It is open already, so it has no `open` event to come.
      listenTo(socket, { ...events, opened() {} });
      if (handshake.signal.aborted) socket.close(1000);
      else events.opened();
    }

    open().catch(() => events.closed());
    return {
      send: (text) => socket?.send(text),
      close: () => (socket ? socket.close(1000) : handshake.abort()),
    };
  };
}
