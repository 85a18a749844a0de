import type { Runtime } from '../../src/leasing/runtime.ts';

export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

export interface SocketEvents {
  opened(): void;
  received(text: string): void;
  /** Also for a socket that never opened. It may be called more than once. */
  closed(): void;
}

export interface RawSocket {
  send(text: string): void;
  close(): void;
}

/** `url` is `http:` or `https:`. No event comes before it returns, and the socket keeps no process alive. */
export type OpenSocket = (url: string, token: string, events: SocketEvents) => RawSocket;

/** The part of `AsyncLocalStorage` that every runtime with one has. */
export interface AsyncStorage<Store> {
  getStore(): Store | undefined;
  run<T>(store: Store, work: () => T): T;
}

export type AsyncStorageClass = new <Store>() => AsyncStorage<Store>;

/** What differs between Node, browsers and Workers. `#platform` picks one by export condition. */
export interface Platform extends Runtime {
  /** False in Workers, where requests must share no promise, socket or timer. */
  sharesIo: boolean;
  fetch: Fetch;
  /** Whether `cache: 'no-store'` would only do this request harm. */
  omitsCacheOption?(init: RequestInit): boolean;
  /** An `OpenSocket` that may use the client's `fetch` first. Absent where sockets are opened through `fetch`. */
  openSocket?: (url: string, token: string, events: SocketEvents, fetch: Fetch) => RawSocket;
  /** Absent in browsers, where the header would cost a CORS preflight. */
  userAgent?: string;
  defaultOwner?: string;
  /** Returns the runtime's `AsyncLocalStorage`, if it has one. */
  asyncStorage?(): AsyncStorageClass | undefined;
  env(name: string): string | undefined;
}
