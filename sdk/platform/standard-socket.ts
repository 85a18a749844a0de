import type { RawSocket, SocketEvents } from './platform.ts';

/** What every WebSocket has: a browser's, Node's, a Worker's and that of `ws`. */
export interface StandardSocket {
  send(text: string): void;
  close(code: number): void;
  addEventListener(type: string, listener: (event: { data?: unknown }) => void): void;
}

/** For a socket that is open already. */
export function passEvents(socket: StandardSocket, events: SocketEvents): void {
  socket.addEventListener('message', (event) => events.received(String(event.data)));
  socket.addEventListener('close', () => events.closed());
  socket.addEventListener('error', () => events.closed());
}

/** For a socket that is still connecting. */
export function listenTo(socket: StandardSocket, events: SocketEvents): RawSocket {
  socket.addEventListener('open', () => events.opened());
  passEvents(socket, events);
  return {
    send(text) {
      return socket.send(text);
    },
    close() {
      return socket.close(1000);
    },
  };
}
