import { type Connector, isUnreachable, type Link, type LinkEvents } from '../../../src/leasing/connector.ts';
import { Abort, type Signal } from '../../../src/leasing/signal.ts';
import { MAX_HTTP_WAIT_MS } from '../../../src/protocol/limits.ts';
import { isFailure, type KeyRequest, type Reply } from '../../../src/protocol/messages.ts';
import { batchedRenewals, sharedPings } from './batches.ts';
import { callRoute, checkHealth, type Endpoint } from './http-api.ts';

/** Reaches keys with one HTTP request for each message. `dropIdle` closes the connections that are kept alive. */
export function httpConnector(endpoint: Endpoint, dropIdle: () => void): Connector {
  const renew = batchedRenewals(endpoint);
  const ping = sharedPings(endpoint);

  function call(key: string, request: KeyRequest, signal: Signal, retryUntilMs?: number): Promise<Reply> {
    if (request.op === 'status')
      return callRoute(endpoint, `status?key=${encodeURIComponent(key)}`, undefined, signal);
    if (request.op === 'renew' && retryUntilMs) return renew({ key, id: request.id, retryUntilMs, signal });
    // Only a socket can keep a lease. Over HTTP, such a request is a plain one.
    const { op, keepMs, keep, stop, ...fields } = request as KeyRequest & Record<string, unknown>;
    return callRoute(endpoint, op, { key, ...fields }, signal);
  }

  function connect(key: string, events: LinkEvents): Link {
    const calls = new Map<number, Abort>();
    const closed = new Abort();
    return {
      onlyReplies: true,
      get longestWaitMs() {
        return Math.min(MAX_HTTP_WAIT_MS, endpoint.tokens.leftMs());
      },
      send(ref, request, retryUntilMs) {
        const signal = new Abort();
        calls.set(ref, signal);
        void call(key, request, signal, retryUntilMs).then(
          (reply) => calls.delete(ref) && events.onMessage(reply, ref),
        );
      },
      cancel(ref) {
        calls.get(ref)?.abort();
        calls.delete(ref);
      },
      ping() {
        void ping({ signal: closed }).then((reply) => isUnreachable(reply) || events.onPong());
      },
      close: () => closed.abort(),
    };
  }

  return {
    connect,
    async probe(signal) {
      dropIdle();
      const reply = await checkHealth(endpoint, signal);
      return isFailure(reply) ? reply : undefined;
    },
    refresh: dropIdle,
  };
}
