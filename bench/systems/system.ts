import type { Address } from '../rig/address.ts';
import type { ServerName } from '../rig/servers.ts';

/** Where a system is found: at an address if it has a server, in a folder if it locks files. */
export interface Endpoint extends Address {
  folder: string;
}

/** Resolves when the release has been acknowledged. */
export type Release = () => Promise<unknown>;

export interface Herd {
  /** Resolves when this caller, or another, has run `compute`. */
  share(key: string, compute: () => Promise<void>): Promise<void>;
  waiting(key: string): Promise<number>;
}

export interface Rate {
  rate: number;
  perMs: number;
}

export interface Client {
  acquire(keys: readonly string[], limit: number): Promise<Release>;
  /** One whole cycle around `work`, for a lock that has such a call. */
  withLock?(key: string, work: () => unknown): Promise<unknown>;
  once?(key: string, work: () => unknown): Promise<unknown>;
  /** Returns a function that resolves when one more call may be made. */
  throttle?(key: string, rate: Rate): Promise<() => Promise<unknown>>;
  herd?: Herd;
  close(): unknown;
}

export interface ClientOptions {
  ttlMs?: number;
  /** No key will be used twice. */
  newKeys?: boolean;
  /** How many callers will ask at once. */
  callers?: number;
  transport?: 'http';
  keepMs?: number;
}

export interface System {
  name: string;
  server?: ServerName;
  connect(endpoint: Endpoint, options: ClientOptions): Promise<Client>;
}

export const TTL_MS = 10_000;
export const KEEP_MS = 1000;
export const WAIT_MS = 120_000;
export const POLL_MS = 10;
export const RATE: Rate = { rate: 100, perMs: 1000 };

/** For a lock that takes one key at a time: in order, as deadlock demands, but released all at once. */
export function keyByKey(acquire: (key: string, limit: number) => Promise<Release>): Client['acquire'] {
  return async (keys, limit) => {
    if (keys.length === 1) return acquire(keys[0] as string, limit);
    const releases: Release[] = [];
    for (const key of keys) releases.push(await acquire(key, limit));
    return () => Promise.all(releases.map((release) => release()));
  };
}
