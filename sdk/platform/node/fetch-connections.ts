/**
 * Drops the connections of `fetch` that may be dead, for a client that cannot use the SDK's own. `fetch` offers no way
 * to that, but undici, which implements it, names each request's connection on its diagnostics channels.
 */
import { subscribe } from 'node:diagnostics_channel';
import type { TLSSocket } from 'node:tls';
import { systemClock } from '../../../src/leasing/clock.ts';

interface Request {
  origin: string | URL;
  path: string;
  method: string;
  upgrade: string | null;
}

interface Connection {
  /** The URL of its latest request. */
  url: string;
  /** The application's requests count too. A WebSocket's handshake stays here for good. */
  unanswered: Set<Request>;
  hasAnswered: boolean;
}

const connections = new Map<TLSSocket, Connection>();
const byRequest = new WeakMap<Request, Connection>();
let isWatching = false;

function noteSent(message: unknown): void {
  const { request, socket } = message as { request: Request; socket: TLSSocket };
  // This opens a tunnel through a proxy. The requests that go through it are told of as well.
  if (request.method === 'CONNECT') return;
  const connection = connections.get(socket) ?? { url: '', unanswered: new Set(), hasAnswered: false };
  if (!connections.has(socket)) socket.once('close', () => connections.delete(socket));
  connections.set(socket, connection);
  // A request to a proxy has the whole URL as its path.
  connection.url = request.path.startsWith('/') ? request.origin + request.path : request.path;
  connection.unanswered.add(request);
  byRequest.set(request, connection);
}

function noteAnswered(message: unknown): void {
  const connection = byRequest.get((message as { request: Request }).request);
  if (connection) connection.hasAnswered = true;
}

function noteEnded(message: unknown): void {
  const { request } = message as { request: Request };
  if (!request.upgrade) byRequest.get(request)?.unanswered.delete(request);
}

function dropDoubtful(origin: string, quietMs: number): void {
  for (const [socket, { url, unanswered, hasAnswered }] of connections) {
    if (!url.startsWith(`${origin}/`)) continue;
    if (unanswered.size === 0) socket.destroy();
    else if (socket.alpnProtocol === 'h2' && hasAnswered) {
      // HTTP/2 puts the next request on this busy connection too, which tests it. One that is still new is left to
      // answer, however slow the service is.
      const { bytesRead } = socket;
      systemClock.after(quietMs, () => socket.bytesRead === bytesRead && socket.destroy());
    }
  }
}

/**
 * Follows the connections of `fetch` from now on. It returns a function that closes the idle ones to this URL's origin,
 * and a shared one that then brings nothing for `quietMs`.
 */
export function watchFetch(url: string, quietMs: number): () => void {
  if (!isWatching) {
    isWatching = true;
    subscribe('undici:client:sendHeaders', noteSent);
    subscribe('undici:request:headers', noteAnswered);
    subscribe('undici:request:trailers', noteEnded);
    subscribe('undici:request:error', noteEnded);
  }
  return () => dropDoubtful(new URL(url).origin, quietMs);
}
