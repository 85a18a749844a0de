import type { Pooling } from '../connections.ts';
import { Http } from '../http.ts';
import { RecentKeys } from '../recent-keys.ts';
import { Overflow } from './overflow.ts';
import { RenewalBatches } from './renewal-batches.ts';
import { RequestSlots } from './request-slots.ts';
import { SocketPool } from './socket-pool.ts';

/** A key that is used again within this time is worth a socket. */
const REPEAT_MS = 2000;

/** Makes a client's calls share their connections, within one budget. */
export const pooling: Pooling = (endpoint) => {
  const { host, heard } = endpoint;
  if (!host.sharesIo) return undefined;
  const http = new Http(endpoint, new RequestSlots());
  const overflow = new Overflow(host);
  const sockets = new SocketPool(endpoint, http, overflow);
  const batches = new RenewalBatches(endpoint, http);
  const used = new RecentKeys(host, REPEAT_MS);
  return {
    http,
    sockets,
    pool: {
      repeats(key) {
        const sinceUseMs = host.clock.nowMs() - Math.max(used.lastAtMs(key), heard.lastAtMs(key));
        used.touch(key);
        return sinceUseMs < REPEAT_MS && sockets.wouldKeep(key);
      },
      tries: new Map(),
      wait: (key, waiter) => overflow.wait(key, waiter),
      renewInBatch: (key, id, dueAtMs) => batches.renew(key, id, dueAtMs),
      cancelRenewal: (id) => batches.cancel(id),
      close() {
        sockets.close();
        used.stop();
      },
    },
  };
};
