import type { Clock } from '../../src/leasing/clock.ts';
import type { Connector } from '../../src/leasing/connector.ts';
import type { Runtime } from '../../src/leasing/runtime.ts';
import type { Signal } from '../../src/leasing/signal.ts';

export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

export interface HttpRequest {
  method: string;
  headers: Record<string, string>;
  body?: string;
}

export interface HttpResponse {
  status: number;
  text: string;
  header(name: string): string | null | undefined;
}

/** It follows no redirect, and drops its connection if the signal aborts. */
export type SendHttp = (url: string, request: HttpRequest, signal: Signal) => Promise<HttpResponse>;

/** HTTP connections that are the SDK's own. */
export interface ConnectionPool {
  send: SendHttp;
  /** Closes the idle connections to this URL's origin, so that the next request connects afresh. */
  dropIdle(url: string): void;
}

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

export interface TextEvents {
  onText(text: string): void;
  onPong(): void;
  onClose(): void;
}

/** A socket that already has its token, and keeps what is written to it until its handshake is over. */
export interface TextSocket {
  readonly longestWaitMs: number;
  readonly isStale: boolean;
  readonly isUnopened: boolean;
  write(text: string): void;
  ping(): void;
  close(): void;
}

export type OpenTextSocket = (events: TextEvents) => TextSocket;

/** The part of `AsyncLocalStorage` that every runtime with one has. */
export interface AsyncStorage<Store> {
  getStore(): Store | undefined;
  run<T>(store: Store, work: () => T): T;
}

export type AsyncStorageClass = new <Store>() => AsyncStorage<Store>;

/** What differs between Node, browsers and Workers. `#platform` picks one by export condition. */
export interface Platform extends Runtime {
  sharesIo: boolean;
  fetch: Fetch;
  /** Returns the connections to use in place of `fetch`, where there are any. */
  pool?(url: string): ConnectionPool | undefined;
  /** Returns a function that closes those connections of `fetch` to this URL that may be dead. */
  watchFetch?(url: string, quietMs: number): () => void;
  /** Whether `cache: 'no-store'` would only do this request harm. */
  omitsCacheOption?(init: RequestInit): boolean;
  /** An `OpenSocket` that may use the client's `fetch` first. Absent where sockets are opened through `fetch`. */
  openSocket?: (url: string, token: string, events: SocketEvents, fetch: Fetch) => RawSocket;
  /** Makes a connector of one socket for all keys, where the runtime can have one. */
  allKeys?(open: OpenTextSocket, clock: Clock, quietMs: number): Connector;
  /** Absent in browsers, where the header would cost a CORS preflight. */
  userAgent?: string;
  defaultOwner?: string;
  /** Returns the runtime's `AsyncLocalStorage`, if it has one. */
  asyncStorage?(): AsyncStorageClass | undefined;
  env(name: string): string | undefined;
}
