import http from 'node:http';
import type { OpenSocket } from '../platform.ts';
import { openUndiciSocket } from './undici-socket.ts';
import { openWsSocket } from './ws-socket.ts';

/** The `fetch` of Bun and Deno follows these variables unasked. */
function hasProxyVariable(url: string): boolean {
  const names = [`${new URL(url).protocol.slice(0, -1)}_proxy`, 'all_proxy'];
  return names.some((name) => process.env[name] || process.env[name.toUpperCase()]);
}

/** In Node 20, `fetch` follows a proxy only if `setGlobalDispatcher` has replaced undici's plain agent. */
function hasOwnDispatcher(): boolean {
  const dispatcher: object | undefined = Reflect.get(globalThis, Symbol.for('undici.globalDispatcher.1'));
  return dispatcher !== undefined && dispatcher.constructor.name !== 'Agent';
}

/** Uses the runtime's own WebSocket wherever that can be kept from holding the process. */
export const openSocket: OpenSocket = (url, token, events) => {
  const isNode = !process.versions.bun && !process.versions.deno;
  if (isNode && 'WebSocket' in http) return openUndiciSocket(url, token, events);
  // `ws` follows no proxy, so the client stays on HTTP wherever `fetch` might follow one.
  if (isNode ? hasOwnDispatcher() : hasProxyVariable(url))
    throw new Error('A socket cannot follow the proxy that fetch follows.');
  return openWsSocket(url, token, events);
};
