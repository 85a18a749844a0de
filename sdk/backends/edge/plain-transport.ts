import { isUnreachable, type Transport } from '../../../src/leasing/transport.ts';
import { type Connections, EdgeChannel } from './edge-channel.ts';
import { ANY_KEY } from './endpoint.ts';
import { watchOverSocket } from './watch-socket.ts';

/** The transport as a Worker has it, where calls share nothing. Pooling builds on it. */
export function plainTransport(connections: Connections): Required<Transport> {
  const { endpoint, http } = connections;
  const { host, heard, timeoutMs } = endpoint;
  let wasUp = true;

  return {
    timeoutMs,
    open(key, id, terms) {
      return new EdgeChannel(connections, key, id, terms);
    },
    // A status call always comes just before this, so the token is fresh and the service has asked for no pause.
    async watch(key, listener, signal) {
      if (endpoint.transport !== 'http') await watchOverSocket(endpoint, key, listener, signal);
    },
    async probe() {
      const reply = await (wasUp ? http.probe(ANY_KEY) : http.check(ANY_KEY));
      // One failed request does not mark down a service that has been heard from within the timeout. Nor does a
      // first `Retry-After`, during which the probe is not even sent.
      const isInDoubt =
        host.clock.nowMs() - heard.lastAtMs(ANY_KEY) < timeoutMs || (http.pauses < 2 && !!http.pausedBy());
      wasUp = !isUnreachable(reply) || (wasUp && isInDoubt);
      return wasUp;
    },
    close() {},
  };
}
