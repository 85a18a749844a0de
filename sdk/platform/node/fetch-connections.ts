/**
 * Drops the connections of `fetch` that may be dead, for a client that cannot use the SDK's own. `fetch` offers no way
 * to do that, but undici, which implements it, names each request's connection on its diagnostics channels. The
 * application shares these connections, so one that is in use is closed only if it fails to answer a ping.
 */
import { subscribe } from 'node:diagnostics_channel';
import type { Http2Session } from 'node:http2';
import { Socket } from 'node:net';
import { sleep, systemClock } from '../../../src/leasing/clock.ts';
import { undiciField } from './undici-field.ts';

interface UndiciRequest {
  origin: string | URL;
  path: string;
  method: string;
  upgrade: string | null;
}

interface FetchConnection {
  /** The URL of its latest request. */
  url: string;
  /** A WebSocket's handshake stays here for good. */
  readonly unanswered: Set<UndiciRequest>;
  /** Present if it speaks HTTP/2. */
  readonly session: Http2Session | undefined;
  isPinged: boolean;
}

/** A ping is waited for in several steps, so that a blocked event loop still gets turns in which to read the reply. */
const PING_STEPS = 4;

const connections = new Map<Socket, FetchConnection>();
const connectionOf = new WeakMap<UndiciRequest, FetchConnection>();
let isWatching = false;

function follow(socket: Socket): FetchConnection {
  const session = undiciField<Http2Session>(socket, 'http2Session');
  const connection = { url: '', unanswered: new Set<UndiciRequest>(), session, isPinged: false };
  connections.set(socket, connection);
  socket.once('close', () => connections.delete(socket));
  return connection;
}

function noteRequest(message: unknown): void {
  const { request, socket } = message as { request: UndiciRequest; socket: unknown };
  // A `CONNECT` opens a tunnel through a proxy, whose own requests are told of too. Bun's socket is only a stand-in.
  if (request.method === 'CONNECT' || !(socket instanceof Socket)) return;
  const connection = connections.get(socket) ?? follow(socket);
  // A request to a proxy has the whole URL as its path.
  connection.url = request.path.startsWith('/') ? request.origin + request.path : request.path;
  connection.unanswered.add(request);
  connectionOf.set(request, connection);
}

function noteEnd(message: unknown): void {
  const { request } = message as { request: UndiciRequest };
  if (!request.upgrade) connectionOf.get(request)?.unanswered.delete(request);
}

async function closeIfDead(socket: Socket, connection: FetchConnection, quietMs: number): Promise<void> {
  const { session, unanswered, isPinged } = connection;
  if (!session) {
    if (unanswered.size === 0) socket.destroy();
    return;
  }
  if (isPinged || session.closed || session.destroyed) return;
  // With HTTP/2, the next request would use this connection even if it is busy. A ping tells whether it is dead, since
  // the other end answers that by itself, however slow the service behind it is.
  const { bytesRead } = socket;
  connection.isPinged = true;
  session.ping(() => {});
  for (let step = 0; step < PING_STEPS; step++) await sleep(systemClock, quietMs / PING_STEPS);
  connection.isPinged = false;
  // It ends with an error, as it would if the network had reset it. Without one, undici 7 throws.
  if (socket.bytesRead === bytesRead) socket.destroy(new Error('The connection did not answer a ping.'));
}

/**
 * Follows the connections of `fetch` from now on. It returns a function that closes those to this URL's origin: for
 * HTTP/1.1 the idle ones, and for HTTP/2 those that then bring nothing for `quietMs`.
 */
export function watchFetch(url: string, quietMs: number): () => void {
  if (!isWatching) {
    isWatching = true;
    subscribe('undici:client:sendHeaders', noteRequest);
    subscribe('undici:request:trailers', noteEnd);
    subscribe('undici:request:error', noteEnd);
  }
  const start = `${new URL(url).origin}/`;
  return () => {
    for (const [socket, connection] of connections) {
      if (connection.url.startsWith(start)) void closeIfDead(socket, connection, quietMs);
    }
  };
}
