import { BackendClient } from '../../../src/leasing/backend-client.ts';
import { milliseconds, text } from '../../../src/protocol/fields.ts';
import { MAX_BATCH_MESSAGES } from '../../../src/protocol/limits.ts';
import { LockError } from '../../../src/protocol/lock-error.ts';
import { field, isRecord, oneOf, optional, record } from '../../../src/protocol/schema.ts';
import type { Fetch, OpenSocket, OpenTextSocket, SendHttp } from '../../platform/platform.ts';
import { sendThrough } from '../../platform/send-through.ts';
import { uncached } from '../../platform/uncached.ts';
import { type Backend, defineBackend } from '../backend.ts';
import { socketsThrough } from './fetch-socket.ts';
import type { Endpoint } from './http-api.ts';
import { httpConnector } from './http-connector.ts';
import { socketConnector } from './socket-connector.ts';
import { TokenSocket } from './token-socket.ts';
import { type TokenFunction, Tokens, tokenField } from './tokens.ts';

const DEFAULT_TIMEOUT_MS = 2000;
/** Over HTTP, each takes a connection. It is enough for the most keys that one call may take. */
const MAX_UNANSWERED = 64;

/** Loose enough for the `fetch` of Node, of Workers and of miniflare, whose types all differ. */
type AnyFetch = (url: string, init: never) => Promise<unknown>;

export interface EdgeOptions {
  /** Where the service is. It may be left out if `fetch` is given. */
  url?: string | URL;
  /** The secret, a scoped token, or a function that is asked for a new token before the last one expires. */
  token: string | (() => string | PromiseLike<string>);
  /** A service binding, or a function to use in place of the global `fetch`. */
  fetch?: AnyFetch | { fetch: AnyFetch };
  /** Default `auto`: HTTP for a key's first use, and a socket once it waits or repeats. */
  transport?: 'auto' | 'websocket' | 'http';
  /** How long a call goes on failing or unanswered before the service counts as unreachable. Default 2,000. */
  timeoutMs?: number;
  /** What identifies this deployment in `failover` and `quorum`. Default: its `url`. */
  name?: string;
}

export const urlField = field<string | URL>(
  'an http:// or https:// address with no quotes, login or query',
  (input) => {
    if (!URL.canParse(String(input))) return false;
    const { protocol, username, password, search, hash } = new URL(String(input));
    return /^https?:$/.test(protocol) && !(username || password || search || hash);
  },
);

const edgeOptions = record({
  url: optional(urlField),
  token: {
    read(input, name) {
      return typeof input === 'function' ? (input as TokenFunction) : tokenField.read(input, name);
    },
  },
  fetch: optional(
    field<Fetch | { fetch: Fetch }>(
      'a service binding or a function',
      (input) => typeof (isRecord(input) ? input.fetch : input) === 'function',
    ),
  ),
  transport: optional(oneOf(['auto', 'websocket', 'http'])),
  timeoutMs: optional(milliseconds(1)),
  name: optional(text(1, 1024)),
});

/** The Herdlock service. */
export function edge(options: EdgeOptions): Backend {
  const given = edgeOptions.read(options, 'The argument of edge()', 'edge(): ');
  const { fetch: via, token, transport = 'auto', timeoutMs = DEFAULT_TIMEOUT_MS } = given;
  if (!given.url && !via)
    throw new LockError('invalid', 'edge() needs a url, or a service binding as fetch.');
  const url = new URL(given.url ?? 'https://herdlock').href.replace(/\/+$/, '');
  // A browser's fetch refuses to run as a method of anything else, and a binding's must run as its own.
  const ownFetch: Fetch | undefined =
    via && ((to, init) => (typeof via === 'function' ? via(to, init) : via.fetch(to, init)));

  return defineBackend({
    name: given.name ?? (given.url && url),
    places: [given.name ?? (given.url ? url : via), ...(via ? [] : [url])],
    connect(host, _emit, keeperFor) {
      const fetch = uncached(ownFetch ?? host.fetch, host);
      const throughFetch = sendThrough(fetch);
      const pool = () => (ownFetch ? undefined : host.pool?.(url));
      let dropFromFetch: (() => void) | undefined;
      const send: SendHttp = (to, request, signal) => {
        const own = pool();
        if (!own) dropFromFetch ??= host.watchFetch?.(url, timeoutMs / 2);
        return (own?.send ?? throughFetch)(to, request, signal);
      };
      const dropIdle = () => (pool()?.dropIdle ?? dropFromFetch)?.(url);
      const direct = given.url && host.openSocket;
      const openSocket: OpenSocket = direct
        ? (to, token, events) => direct(to, token, events, fetch)
        : socketsThrough(fetch, host.userAgent);
      const endpoint: Endpoint = { host, url, send, tokens: new Tokens(host, timeoutMs, token) };
      const sockets = transport === 'http' ? undefined : socketConnector(endpoint, openSocket);
      const openForAll: OpenTextSocket = (events) =>
        new TokenSocket(endpoint.tokens, openSocket, `${url}/v1/socket`, events);
      const forAll = sockets && direct ? host.allKeys?.(openForAll, host.clock, timeoutMs / 8) : undefined;
      const allKeys = () => (endpoint.offersAllKeys ? forAll : undefined);
      return new BackendClient(
        {
          scope: 'global',
          connector: httpConnector(endpoint, dropIdle),
          sockets: { connector: sockets, allKeys, isPreferred: transport === 'websocket' },
          remote: {
            name: url,
            timeoutMs,
            maxUnanswered: () => (allKeys() ? MAX_BATCH_MESSAGES : MAX_UNANSWERED),
          },
          keeperFor: sockets && keeperFor,
        },
        host,
      );
    },
  });
}
