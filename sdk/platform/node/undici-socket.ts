/**
 * Node's own WebSocket. It connects through the dispatcher of `fetch`, and so follows the same proxy. It has no
 * `unref`, so the connection under it is taken from the diagnostics channels of undici, which implements both.
 */
import { randomUUID } from 'node:crypto';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import http from 'node:http';
import type { ClientHttp2Stream } from 'node:http2';
import type { Socket } from 'node:net';
import { systemClock } from '../../../src/leasing/clock.ts';
import { USER_AGENT } from '../../../src/protocol/version.ts';
import type { OpenSocket } from '../platform.ts';
import { listenTo } from '../standard-socket.ts';
import { CLOSE_TIMEOUT_MS, handshakeHeaders } from './handshake.ts';
import { DISPATCHER } from './proxies.ts';

interface ChannelMessage {
  /** Names and values alternate in `headers`. */
  request: { headers: unknown[] };
  socket: Socket;
}

/** This header tells our handshakes from each other and from the application's. It is never sent. */
const TAG = 'herdlock-handshake';

type Take = (connection: Socket) => void;
const byTag = new Map<unknown, Take>();
const byRequest = new WeakMap<object, Take>();

function removeHeader(headers: unknown[], name: string): void {
  const at = headers.indexOf(name);
  if (at >= 0) headers.splice(at, 2);
}

const listeners = Object.entries({
  'undici:request:create'(message: unknown) {
    const { request } = message as ChannelMessage;
    const take = byTag.get(request.headers[request.headers.indexOf(TAG) + 1]);
    if (!take) return;
    byRequest.set(request, take);
    removeHeader(request.headers, TAG);
    // Frames are small, so compression would only cost time and memory at both ends.
    removeHeader(request.headers, 'sec-websocket-extensions');
  },
  'undici:client:sendHeaders'(message: unknown) {
    const { request, socket } = message as ChannelMessage;
    byRequest.get(request)?.(socket);
  },
  // Some dispatchers use HTTP/2 regardless. Such a socket would keep the process alive, so the client does without.
  'http2.client.stream.created'(message: unknown) {
    const { stream } = message as { stream: ClientHttp2Stream };
    const { ':protocol': protocol, 'user-agent': userAgent } = stream.sentHeaders;
    if (protocol && userAgent === USER_AGENT) process.nextTick(() => stream.destroy());
  },
});

/** Listens only while some handshake is under way. Returns a function that ends this one's watch. */
function watchHandshake(tag: string, take: Take): () => void {
  if (byTag.size === 0) for (const [name, listener] of listeners) subscribe(name, listener);
  byTag.set(tag, take);
  return () => {
    if (byTag.delete(tag) && byTag.size === 0)
      for (const [name, listener] of listeners) unsubscribe(name, listener);
  };
}

/** From undici 8 on, a WebSocket may share an HTTP/2 connection with `fetch`. The SDK's must have one to itself. */
function http1Dispatcher(): WebSocketInit['dispatcher'] {
  if (Number.parseInt(process.versions.undici as string, 10) < 8) return undefined;
  const dispatch = (options: object, handler: unknown) =>
    Reflect.get(globalThis, DISPATCHER).dispatch({ ...options, allowH2: false }, handler);
  return { dispatch } as WebSocketInit['dispatcher'];
}

export const openUndiciSocket: OpenSocket = (url, token, events) => {
  const tag = randomUUID();
  let connection: Socket | undefined;
  const stopWatching = watchHandshake(tag, (found) => {
    connection = found.unref();
  });
  const headers = { ...handshakeHeaders(token), [TAG]: tag };
  // Frameworks and test environments replace the global WebSocket, but not this one.
  const socket = new http.WebSocket(url.replace(/^http/, 'ws'), { headers, dispatcher: http1Dispatcher() });

  const raw = listenTo(socket, {
    received: (text) => events.received(text),
    opened() {
      stopWatching();
      if (connection) return events.opened();
      // A dispatcher that hides its connection, as a mock does, could keep the process alive for ever.
      raw.close();
      events.closed();
    },
    closed() {
      stopWatching();
      events.closed();
    },
  });
  return {
    send: raw.send,
    close() {
      raw.close();
      const cancel = systemClock.after(CLOSE_TIMEOUT_MS, () => connection?.destroy());
      if (connection?.closed ?? true) cancel();
      else connection?.once('close', cancel);
    },
  };
};
