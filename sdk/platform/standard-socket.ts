import type { RawSocket, SocketEvents } from './platform.ts';

/** What every WebSocket has: a browser's, Node's, a Worker's and that of `ws`. */
export interface StandardSocket {
  send(text: string): void;
  close(code: number): void;
  addEventListener(type: string, listener: (event: { data?: unknown }) => void): void;
}

export function listenTo(socket: StandardSocket, events: SocketEvents): RawSocket {
  socket.addEventListener('open', () => events.opened());
  socket.addEventListener('message', (event) => events.received(String(event.data)));
  socket.addEventListener('close', () => events.closed());
  socket.addEventListener('error', () => events.closed());
  return { send: (text) => socket.send(text), close: () => socket.close(1000) };
}
