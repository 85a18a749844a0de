import { pooling } from '#pooling';
import { isUnreachable, type Transport } from '../../../src/leasing/transport.ts';
import type { Connections } from './connections.ts';
import { EdgeChannel } from './edge-channel.ts';
import { ANY_KEY, type Endpoint } from './endpoint.ts';
import { Http } from './http.ts';
import { Sockets } from './sockets.ts';
import { type TokenFunction, Tokens } from './tokens.ts';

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
