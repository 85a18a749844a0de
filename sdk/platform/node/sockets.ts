import http from 'node:http';
import type { OpenSocket } from '../platform.ts';
import { hasOwnDispatcher, ownsConnections } from './proxies.ts';
import { openUndiciSocket } from './undici-socket.ts';
import { openWsSocket } from './ws-socket.ts';

/** `ws` follows no proxy. Where `fetch` might, Node's own WebSocket does too, or else the client stays on HTTP. */
export const openSocket: OpenSocket = (url, token, events) => {
  if (ownsConnections(url)) return openWsSocket(url, token, events);
  if (hasOwnDispatcher() && 'WebSocket' in http) return openUndiciSocket(url, token, events);
  throw new Error('A socket cannot follow the proxy that fetch follows.');
};
