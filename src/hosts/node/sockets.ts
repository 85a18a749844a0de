import type { IncomingMessage } from 'node:http';
import { type WebSocket, WebSocketServer } from 'ws';
import { MAX_BATCH_BYTES } from '../../protocol/limits.ts';
import { PROTOCOL } from '../../protocol/subprotocols.ts';
import type { HostSocket, TableSocket } from '../../server/table/table-socket.ts';

export const SOCKETS_HEADER = ['herdlock-sockets', 'all'] as const;

/** About what Node needs to remember one write. For a short frame, that is far more than its text. */
const BYTES_PER_WRITE = 256;

const server = new WebSocketServer({
  noServer: true,
  clientTracking: false,
  maxPayload: MAX_BATCH_BYTES,
  handleProtocols: (offers) => offers.has(PROTOCOL) && PROTOCOL,
}).on('headers', (headers) => headers.push(SOCKETS_HEADER.join(': ')));

/** Completes the handshake, and passes the socket's events to what `adopt` returns. */
export function acceptSocket(
  request: IncomingMessage,
  head: Buffer,
  adopt: (raw: HostSocket) => TableSocket,
): void {
  server.handleUpgrade(request, request.socket, head, (webSocket) => {
    const socket = adopt(rawSocketOf(webSocket, request));
    webSocket.on('message', (data, isBinary) =>
      socket.received(isBinary ? new ArrayBuffer(0) : data.toString()),
    );
    // `ws` answers a ping of the protocol itself, and such answers can pile up too.
    webSocket.on('ping', () => webSocket.bufferedAmount > MAX_BATCH_BYTES && webSocket.terminate());
    for (const event of ['close', 'error']) webSocket.on(event, () => socket.closed());
  });
}

function rawSocketOf(webSocket: WebSocket, { socket }: IncomingMessage): HostSocket {
  let writes = 0;
  const written = () => writes--;
  return {
    get unreadBytes() {
      return socket.writableLength && socket.writableLength + writes * BYTES_PER_WRITE;
    },
    send(frames) {
      writes += frames.length;
      socket.cork();
      for (const frame of frames) webSocket.send(frame, written);
      socket.uncork();
    },
    close: (code, reason) => webSocket.close(code, reason),
    drop: () => webSocket.terminate(),
  };
}
