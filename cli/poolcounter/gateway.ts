// The gateway differs from poolcounterd on purpose. Each line has the case, what the daemon does, what the gateway
// does, and why.
// - A holder disconnects while both kinds wait: Serves `ACQ4ME` waiters first: Serves the oldest waiter: A key has
//   one queue, which nobody passes.
// - Clients give one key different `workers`: Each is judged by its own: The smallest among the holders binds all,
//   and `maxqueue − workers` limits the waiters: A holder's limit is a promise to that holder.
// - Very large numbers: No limit, but they wrap at 32 bits: At most 1,000 holders, 10,000 waiters (1,000 of them
//   `ACQ4ANY`) and 24 hours: The service's limits.
// - A command split over packets, or several in one: Loses them: Serves them: TCP keeps no boundaries.
// - A waiter sends another command: Forgets its timeout: Keeps it: Every wait must end.
// - A waiter sends `RELEASE`: Sends others a false `DONE`: Ends the wait; `RELEASED`: No work was done.
// - The service cannot be used: `ERROR UNAVAILABLE`, `ERROR UNAUTHORIZED` or `ERROR FORBIDDEN`: MediaWiki then does
//   the work without a lock.
// - A lock is lost, by force or with the link to the service: Logs it; its `RELEASE` gets `RELEASED`, and sends no
//   `DONE`: On `NOT_LOCKED`, MediaWiki believes that it still holds.
// - A client has hung up, and its acquire was held back for over a second: `TIMEOUT`, without asking the service:
//   Abandoned commands must not lengthen a busy key's line.
// - A waiter disconnects, and the service takes over 250 ms to confirm: Frees its place before any later command: The
//   key's next command may still find the place taken: A silent link must not hold up the key.
// - `STATS`: Covers every client: Covers this gateway's clients. For work finished elsewhere, `gained time` counts
//   the wait.: Add up the gateways for the whole.

import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import type { Shared } from './client.ts';
import { Connection } from './connection.ts';
import { KeyOrder } from './key-order.ts';
import { Stats } from './stats.ts';

/** A stampede connects all at once, and MediaWiki gives up long before a dropped SYN is sent again. */
const BACKLOG = 4096;
/** Finds a client whose machine went away, whose locks would otherwise be renewed for ever. */
const KEEP_ALIVE_MS = 30_000;

export interface Gateway {
  port: number;
  /** Disconnects every client, and resolves when their locks are free. */
  close(): Promise<void>;
}

export async function startGateway(
  options: Omit<Shared, 'stats'> & { host: string; port: number },
): Promise<Gateway> {
  const { host, port, locks, onFailure } = options;
  const shared = { locks, onFailure, stats: new Stats() };
  const order = new KeyOrder(locks);
  const sockets = new Set<Socket>();
  const unfinished = new Set<Promise<void>>();
  const server = createServer(
    { allowHalfOpen: true, noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS },
    (socket) => {
      const { over } = new Connection(socket, shared, order);
      sockets.add(socket.on('close', () => sockets.delete(socket)));
      unfinished.add(over);
      void over.then(() => unfinished.delete(over));
    },
  );
  await once(server.listen({ host, port, backlog: BACKLOG }), 'listening');
  server.on('error', (error) => {
    shared.stats.counters.connect_errors++;
    onFailure(error);
  });
  return {
    port: (server.address() as AddressInfo).port,
    async close() {
      server.close();
      for (const socket of sockets) socket.destroy();
      await Promise.all(unfinished);
    },
  };
}
