import type { Transport } from '../../../../src/leasing/transport.ts';
import { ANY_KEY, type Endpoint } from '../endpoint.ts';
import { plainTransport } from '../plain-transport.ts';
import type { Tokens } from '../tokens.ts';
import { FadingKeys } from './fading-keys.ts';
import { Overflow } from './overflow.ts';
import { type Pool, PooledChannel } from './pooled-channel.ts';
import { PooledHttp } from './pooled-http.ts';
import { RenewalBatches } from './renewal-batches.ts';
import { SocketPool } from './socket-pool.ts';

/** A key that is used again within this time is worth a socket. */
const REPEAT_MS = 2000;

/** Makes a client's calls share their connections, within one budget. */
function pooledTransport(endpoint: Endpoint, tokens: Tokens | undefined): Transport {
  const { host, timeoutMs } = endpoint;
  const heard = new FadingKeys(host.clock, Math.max(2 * timeoutMs, REPEAT_MS));
  endpoint.heard = heard;
  const http = new PooledHttp(endpoint);
  const overflow = new Overflow(host);
  const sockets = new SocketPool(endpoint, http, overflow);
  const used = new FadingKeys(host.clock, REPEAT_MS);
  const pool: Pool = {
    endpoint,
    tokens,
    http,
    sockets,
    overflow,
    batches: new RenewalBatches(endpoint, http),
    tries: new Map(),
    repeats(key) {
      const sinceUseMs = host.clock.nowMs() - Math.max(used.lastAtMs(key), heard.lastAtMs(key));
      used.touch(key);
      // While acquires wait for a slot, the few keys with a socket would pass them again and again.
      return sinceUseMs < REPEAT_MS && sockets.wouldKeep(key) && !http.hasBacklog;
    },
  };
  const plain = plainTransport(pool);

  return {
    ...plain,
    open: (key, id, terms) => new PooledChannel(pool, key, id, terms),
    async watch(key, listener, signal) {
      // A watch can poll, so like a holder it leaves room for the waiters.
      const hasRoom = endpoint.transport !== 'http' && sockets.hasRoomFor(ANY_KEY, { hasGrace: false });
      const free = hasRoom && sockets.reserve(key);
      if (free) await plain.watch(key, listener, signal).finally(free);
    },
    close() {
      sockets.close();
      heard.stop();
      used.stop();
    },
  };
}

export const pooling: typeof pooledTransport | undefined = pooledTransport;
