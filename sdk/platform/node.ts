import { AsyncLocalStorage } from 'node:async_hooks';
import { hostname } from 'node:os';
import { systemClock } from '../../src/leasing/clock.ts';
import { systemRandomBytes } from '../../src/leasing/runtime.ts';
import { USER_AGENT } from '../../src/protocol/version.ts';
import { allKeys } from './node/all-keys.ts';
import { denoPool } from './node/deno-pool.ts';
import { watchFetch } from './node/fetch-connections.ts';
import { keepAlive } from './node/keep-alive.ts';
import { pool } from './node/pool.ts';
import { ownsConnections } from './node/proxies.ts';
import { openSocket } from './node/sockets.ts';
import type { Platform } from './platform.ts';
import { processEnv } from './process-env.ts';

let entropy: Uint8Array = new Uint8Array(0);
let used = 0;

/** Draws in batches, because Node's cost for a draw is mostly the call. */
function randomBytes(length: number): Uint8Array {
  if (used + length > entropy.length) [entropy, used] = [systemRandomBytes(8192 + length), 0];
  used += length;
  return entropy.subarray(used - length, used);
}

function defaultOwner(): string | undefined {
  try {
    return `${hostname().slice(0, 40)}:${process.pid}`;
  } catch {
    // Deno keeps the host's name from a program that lacks `--allow-sys`.
    return undefined;
  }
}

/** Node, and the runtimes that have its modules: Bun and Deno. */
export const platform: Platform = {
  clock: systemClock,
  randomBytes,
  keepAlive,
  sharesIo: true,
  fetch: (url, init) => fetch(url, init),
  pool: process.versions.deno ? denoPool : (url) => (ownsConnections(url) ? pool : undefined),
  watchFetch,
  openSocket,
  allKeys,
  userAgent: USER_AGENT,
  defaultOwner: defaultOwner(),
  asyncStorage: () => AsyncLocalStorage,
  env: processEnv,
};
