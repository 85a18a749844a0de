import { systemClock, systemRandomBytes } from '../../src/leasing/runtime.ts';
import { toBase64Url } from '../../src/protocol/text.ts';
import type { AsyncStorageClass, Platform } from './platform.ts';

export const platform: Platform = {
  clock: systemClock,
  randomBytes: systemRandomBytes,
  keepAlive() {},
  sharesIo: true,
  // Browsers have none, but the edge runtime of Next.js has it as a global.
  asyncStorage: () => (globalThis as { AsyncLocalStorage?: AsyncStorageClass }).AsyncLocalStorage,
  fetch: (url, init) => fetch(url, init),
  env: () => undefined,

  openSocket(url, token, events) {
    // A browser cannot set headers on a socket, and a token must not travel in a URL.
    const socket = new WebSocket(url.replace(/^http/, 'ws'), ['herdlock.v1', `bearer.${toBase64Url(token)}`]);
    socket.addEventListener('open', () => events.opened());
    socket.addEventListener('message', (event) => events.received(String(event.data)));
    socket.addEventListener('close', () => events.closed());
    socket.addEventListener('error', () => events.closed());
    return { send: (text) => socket.send(text), close: () => socket.close(1000) };
  },
};
