/** Sockets from `ws`. A runtime's own WebSocket keeps the process alive, and Node's may share a connection with `fetch`. */
import { type ClientOptions, WebSocket } from 'ws';
import type { OpenSocket } from '../platform.ts';
import { listenTo, type StandardSocket } from '../standard-socket.ts';
import { CLOSE_TIMEOUT_MS, handshakeHeaders } from './handshake.ts';

export const openWsSocket: OpenSocket = (url, token, events) => {
  const socket = new WebSocket(url, {
    headers: handshakeHeaders(token),
    perMessageDeflate: false,
    closeTimeout: CLOSE_TIMEOUT_MS,
  } as ClientOptions);
  socket.on('upgrade', (response) => response.socket.unref());
  return listenTo(socket as StandardSocket, events);
};
