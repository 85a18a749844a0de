import { pooling } from '#pooling';
import { isUnreachable, type Transport } from '../../../src/leasing/transport.ts';
import type { Connections } from './connections.ts';
import { EdgeChannel } from './edge-channel.ts';
import { ANY_KEY, type Endpoint } from './endpoint.ts';
import { Http } from './http.ts';
import { Sockets } from './sockets.ts';
import { type TokenFunction, Tokens } from './tokens.ts';
import { watchOverSocket } from './watch-socket.ts';

function unpooled(endpoint: Endpoint): Connections {
  const http = new Http(endpoint);
  return { http, sockets: new Sockets(endpoint, http) };
}

/** Puts together one client's connections to one deployment. */
export function edgeTransport(endpoint: Endpoint, askForToken: TokenFunction | undefined): Transport {
  const { host, heard, timeoutMs } = endpoint;
  const { http, sockets, pool } = pooling(endpoint) ?? unpooled(endpoint);
  const context = { endpoint, http, sockets, pool, tokens: askForToken && new Tokens(endpoint, askForToken) };
  let wasUp = true;

  return {
    timeoutMs,
    open: (key, id, terms) => new EdgeChannel(context, key, id, terms?.graceMs !== undefined),
    // A status call always comes just before this, so the token is fresh and the service has asked for no pause.
    async watch(key, listener, signal) {
      // A watch can poll, so like a holder it leaves room for the waiters.
      const hasRoom = endpoint.transport !== 'http' && sockets.hasRoomFor(ANY_KEY, { hasGrace: false });
      const free = hasRoom && sockets.reserve(key);
      if (free) await watchOverSocket(endpoint, key, listener, signal).finally(free);
    },
    async probe() {
      const reply = await (wasUp ? http.probe(ANY_KEY) : http.check(ANY_KEY));
      // One failed request does not mark down a service that has been heard from within the timeout.
      wasUp = !isUnreachable(reply) || (wasUp && host.clock.nowMs() - heard.lastAtMs(ANY_KEY) < timeoutMs);
      return wasUp;
    },
    close() {
      pool?.close();
      heard.stop();
    },
  };
}
