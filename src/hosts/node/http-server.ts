import { createServer, IncomingMessage, type Server, ServerResponse } from 'node:http';
import { getRequestListener } from '@hono/node-server';
import { log } from '../../server/log.ts';
import type { NodeEnv } from './backing.ts';
import { limitConnections } from './connection-limit.ts';
import { acceptSocket, SOCKETS_HEADER } from './sockets.ts';

const MAX_HEADER_BYTES = 16_384;
/** How long a request may take to arrive, with its body. Its wait for a key does not count. */
const ARRIVAL_MS = 10_000;
/** Longer than proxies keep an idle connection, so that they close it first and no request meets our close. */
const IDLE_MS = 620_000;

/**
 * Node takes a request with any `Upgrade` header for a handshake, and drops its body. Java's client and
 * `curl --http2` offer `h2c` on every request.
 */
class Incoming extends IncomingMessage {
  declare offersUpgrade: boolean;

  get upgrade(): boolean {
    return this.offersUpgrade && this.method === 'GET' && this.headers.upgrade?.toLowerCase() === 'websocket';
  }

  set upgrade(isOffered: boolean) {
    this.offersUpgrade = isOffered;
  }
}

/** Serves `answer` over HTTP and WebSocket, within the limits on requests and connections. */
export function createHttpServer(
  answer: (request: Request, accept: NodeEnv['accept']) => Response | Promise<Response>,
): Server {
  const handshakes = new WeakMap<object, NodeEnv['accept']>();
  const listener = getRequestListener((request, { incoming }) => answer(request, handshakes.get(incoming)));
  const listen = (request: IncomingMessage, response: ServerResponse) => {
    response.setHeader(...SOCKETS_HEADER);
    if (!refuseIfOverLimit(request, response)) void listener(request, response);
  };
  const server = createServer(
    {
      IncomingMessage: Incoming,
      maxHeaderSize: MAX_HEADER_BYTES,
      headersTimeout: ARRIVAL_MS,
      requestTimeout: ARRIVAL_MS,
      connectionsCheckingInterval: 1000,
      keepAliveTimeout: IDLE_MS,
      // The kernel then finds the clients whose machines are gone.
      keepAlive: true,
      keepAliveInitialDelay: 60_000,
    },
    listen,
  );
  const refuseIfOverLimit = limitConnections(server as Server);
  // A connection that cannot be accepted, for want of a descriptor, must not end the service.
  server.on('listening', () => server.on('error', (error) => log({ event: 'error', error: String(error) })));
  // A handshake goes through the router like any request, so that a refusal has the same body.
  server.on('upgrade', (request, _socket, head) => {
    const { socket } = request;
    socket.on('error', () => socket.destroy());
    const response = new ServerResponse(request);
    response.shouldKeepAlive = false;
    // A handshake that was sent behind an unanswered request has no socket to be answered on.
    try {
      response.assignSocket(socket);
    } catch {
      socket.destroy();
      return;
    }
    response.on('finish', () => socket.destroySoon());
    handshakes.set(request, (adopt) => {
      response.detachSocket(socket);
      acceptSocket(request, head, adopt);
    });
    listen(request, response);
  });
  return server as Server;
}
