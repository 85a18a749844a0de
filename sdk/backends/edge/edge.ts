import { type ChannelReply, isUnreachable, type Transport } from '../../../src/leasing/transport.ts';
import { TransportLocker } from '../../../src/leasing/transport-locker.ts';
import { milliseconds, text } from '../../../src/protocol/fields.ts';
import { LockError } from '../../../src/protocol/lock-error.ts';
import { field, isRecord, oneOf, optional, record } from '../../../src/protocol/schema.ts';
import type { Fetch, OpenSocket } from '../../platform/platform.ts';
import { uncached } from '../../platform/uncached.ts';
import { type Backend, defineBackend } from '../backend.ts';
import { EdgeChannel } from './edge-channel.ts';
import type { Endpoint } from './endpoint.ts';
import { socketsThrough } from './fetch-socket.ts';
import { Http } from './http.ts';
import { RecentKeys } from './recent-keys.ts';
import { SocketPool } from './socket-pool.ts';

/** Loose enough for the `fetch` of Node, of Workers and of miniflare, whose types all differ. */
type AnyFetch = (url: string, init: never) => Promise<unknown>;

export interface EdgeOptions {
  /** Where the service is. It may be left out if `fetch` is given. */
  url?: string | URL;
  token: string;
  /** A service binding, or a function to use in place of the global `fetch`. */
  fetch?: AnyFetch | { fetch: AnyFetch };
  /** Default `auto`: HTTP for a key's first use, and a socket once it waits or repeats. */
  transport?: 'auto' | 'websocket' | 'http';
  /** How long a key may say nothing, while a reply is due, before it counts as unreachable. Default 2,000. */
  timeoutMs?: number;
  /** What identifies this deployment in `failover` and `quorum`. Default: its `url`. */
  name?: string;
}

const DEFAULT_TIMEOUT_MS = 2000;
/** A key that is used again within this time is worth a socket. */
const REPEAT_MS = 2000;
/** Each socket is one of the application's file descriptors. A Worker keeps none, since its next request could not use it. */
const MAX_IDLE_SOCKETS = 64;

function isServiceUrl(input: unknown): boolean {
  if (!URL.canParse(String(input))) return false;
  const { protocol, username, password, search, hash } = new URL(String(input));
  return /^https?:$/.test(protocol) && !(username || password || search || hash);
}

export const urlField = field<string | URL>(
  'an http:// or https:// address with no login or query',
  isServiceUrl,
);

const edgeOptions = record({
  url: optional(urlField),
  token: field<string>(
    'a string of printable ASCII, and not empty',
    (input) => typeof input === 'string' && /^[ -~]+$/.test(input.trim()),
  ),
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
  const { fetch: via, transport = 'auto', timeoutMs = DEFAULT_TIMEOUT_MS } = given;
  if (!given.url && !via)
    throw new LockError('invalid', 'edge() needs a url, or a service binding as fetch.');
  const url = new URL(given.url ?? 'https://herdlock').href.replace(/\/+$/, '');
  // A browser's fetch refuses to run as a method of anything else, and a binding's must run as its own.
  const ownFetch: Fetch | undefined =
    via && ((to, init) => (typeof via === 'function' ? via(to, init) : via.fetch(to, init)));

  return defineBackend({
    name: given.name ?? (given.url && url),
    connect(host) {
      const fetch = uncached(ownFetch ?? host.fetch, host);
      const direct = given.url && host.openSocket;
      const openSocket: OpenSocket = direct
        ? (to, token, events) => direct(to, token, events, fetch)
        : socketsThrough(fetch, host.userAgent);
      const heard = new RecentKeys(host, Math.max(2 * timeoutMs, REPEAT_MS));
      const endpoint = {
        host,
        url,
        token: given.token.trim(),
        transport,
        timeoutMs,
        fetch,
        openSocket,
        heard,
      };
      return new TransportLocker(edgeTransport(endpoint), 'global', host);
    },
  });
}

function edgeTransport(endpoint: Endpoint): Transport {
  const { host, heard } = endpoint;
  const connections = {
    endpoint,
    http: new Http(endpoint),
    sockets: new SocketPool(endpoint, host.sharesIo ? MAX_IDLE_SOCKETS : 0),
    tries: host.shared.map<string, Promise<ChannelReply>>(),
  };
  const used = new RecentKeys(host, REPEAT_MS);
  return {
    timeoutMs: endpoint.timeoutMs,
    open(key, id) {
      const sinceUseMs = host.clock.nowMs() - Math.max(used.lastAtMs(key), heard.lastAtMs(key));
      if (id !== undefined) used.touch(key);
      const repeats = sinceUseMs < REPEAT_MS;
      return new EdgeChannel(
        connections,
        key,
        id,
        repeats && (connections.sockets.hasRoomFor(key) || connections.tries.has(key)),
      );
    },
    probe: async () => !isUnreachable(await connections.http.checkHealth()),
    close() {
      connections.sockets.close();
      used.stop();
      heard.stop();
    },
  };
}
