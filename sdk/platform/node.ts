import { AsyncLocalStorage } from 'node:async_hooks';
import { hostname } from 'node:os';
import { MessageChannel, type MessagePort } from 'node:worker_threads';
import { type ClientOptions, WebSocket } from 'ws';
import { systemClock, systemRandomBytes } from '../../src/leasing/runtime.ts';
import { USER_AGENT } from '../../src/protocol/version.ts';
import type { Platform } from './platform.ts';

/** How long a closing socket waits for the other end to agree. Node cannot exit meanwhile. */
const CLOSE_TIMEOUT_MS = 250;

// This keeps the process alive. It is a port rather than a timer, so that fake timers neither see it nor run it.
let anchor: MessagePort | undefined;
let pendingWork = 0;

let entropy: Uint8Array = new Uint8Array(0);

/** Draws in batches, because Node's cost for a draw is mostly the call. */
function randomBytes(length: number): Uint8Array {
  if (entropy.length < length) entropy = systemRandomBytes(2048 + length);
  const bytes = entropy.subarray(0, length);
  entropy = entropy.subarray(length);
  return bytes;
}

export const platform: Platform = {
  clock: systemClock,
  randomBytes,
  sharesIo: true,
  fetch: (url, init) => fetch(url, init),
  userAgent: USER_AGENT,
  defaultOwner: `${hostname().slice(0, 40)}:${process.pid}`,
  asyncStorage: () => AsyncLocalStorage,
  env: (name) => process.env[name],

  keepAlive(work) {
    anchor ??= new MessageChannel().port1;
    if (pendingWork++ === 0) anchor.ref();
    const leave = () => {
      if (--pendingWork === 0) anchor?.unref();
    };
    work.then(leave, leave);
  },

  openSocket(url, token, events) {
    const socket = new WebSocket(url, {
      headers: { authorization: `Bearer ${token}` },
      perMessageDeflate: false,
      closeTimeout: CLOSE_TIMEOUT_MS,
    } as ClientOptions);
    socket.on('upgrade', (response) => response.socket.unref());
    socket.on('open', () => events.opened());
    socket.on('message', (data) => events.received(String(data)));
    socket.on('close', () => events.closed());
    socket.on('error', () => events.closed());
    return { send: (text) => socket.send(text), close: () => socket.close(1000) };
  },
};
