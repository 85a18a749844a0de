import type { Fetch, OpenSocket } from '../../platform/platform.ts';

interface UpgradedSocket {
  accept(): void;
  send(text: string): void;
  close(code: number): void;
  addEventListener(type: string, listener: (event: { data?: unknown }) => void): void;
}

/** Opens sockets the way that Workers do: by a `fetch` whose response carries one. Service bindings need this. */
export function socketsThrough(fetch: Fetch): OpenSocket {
  return (url, token, events) => {
    const handshake = new AbortController();
    let socket: UpgradedSocket | undefined;

    async function open(): Promise<void> {
      const headers = { upgrade: 'websocket', authorization: `Bearer ${token}` };
      const response = await fetch(url, { headers, redirect: 'manual', signal: handshake.signal });
      socket = (response as { webSocket?: UpgradedSocket | null }).webSocket ?? undefined;
      if (!socket) {
        events.closed();
        return response.body?.cancel();
      }
      socket.accept();
      socket.addEventListener('message', (event) => events.received(String(event.data)));
      socket.addEventListener('close', () => events.closed());
      socket.addEventListener('error', () => events.closed());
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
