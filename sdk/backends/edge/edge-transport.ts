import { pooling } from '#pooling';
import type { Transport } from '../../../src/leasing/transport.ts';
import type { Endpoint } from './endpoint.ts';
import { Http } from './http.ts';
import { plainTransport } from './plain-transport.ts';
import { Sockets } from './sockets.ts';
import { type TokenFunction, Tokens } from './tokens.ts';

/** Puts together one client's connections to one deployment. */
export function edgeTransport(endpoint: Endpoint, askForToken: TokenFunction | undefined): Transport {
  const tokens = askForToken && new Tokens(endpoint, askForToken);
  if (pooling && endpoint.host.sharesIo) return pooling(endpoint, tokens);
  const http = new Http(endpoint);
  return plainTransport({ endpoint, tokens, http, sockets: new Sockets(endpoint, http) });
}
