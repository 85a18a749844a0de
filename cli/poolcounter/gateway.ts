// Where the gateway differs from poolcounterd on purpose:
// - When a holder disconnects, the daemon serves `ACQ4ME` waiters first. The gateway serves the oldest waiter, because
//   a key has one queue, which nobody passes.
// - The daemon judges each client by its own `workers`. Here the smallest among the holders binds all, because a
//   holder's limit is a promise to that holder, and `maxqueue − workers` limits the waiters.
// - The daemon's numbers have no limit, but wrap at 32 bits. Here the service's limits apply: 1,000 holders, 10,000
//   waiters (1,000 of them `ACQ4ANY`) and 24 hours.
// - The daemon loses a command that is split over packets, or shares one. TCP keeps no boundaries, so it is served here.
// - The daemon forgets the timeout of a waiter that sends another command. It is kept here, since every wait must end.
// - A waiter's `RELEASE` makes the daemon send others a false `DONE`. Here it only ends the wait, with `RELEASED`.
// - If the service cannot be used, the reply is `ERROR UNAVAILABLE`, `ERROR UNAUTHORIZED` or `ERROR FORBIDDEN`.
//   MediaWiki then does the work without a lock.
// - A lock that is lost, by force or with the link to the service, is logged. Its `RELEASE` sends no `DONE`, and gets
//   `RELEASED`, because on `NOT_LOCKED` MediaWiki believes that it still holds.
// - An acquire that was held back for over a second, and whose client has hung up, gets `TIMEOUT` without a call to the
//   service. Abandoned commands must not lengthen a busy key's queue.
// - The daemon frees the place of a waiter that disconnects before any later command. If the service takes over 250 ms
//   to confirm that, the key's next command may still find the place taken. A silent link must not hold up the key.
// - `STATS` covers only this gateway's clients, so add up the gateways for the whole. For work that was finished
//   elsewhere, `gained time` counts the wait.

import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import type { GatewayContext } from './client.ts';
import { GatewayConnection } from './connection.ts';
import { KeyOrder } from './key-order.ts';
import { Stats } from './stats.ts';

/** A stampede connects all at once, and MediaWiki gives up long before a dropped SYN is sent again. */
const BACKLOG = 4096;
/** Finds a client whose machine went away, whose locks would otherwise be renewed for ever. */
const KEEP_ALIVE_MS = 30_000;

/** Its `close` disconnects every client, and resolves when their locks are free. */
export async function startGateway(
  options: Omit<GatewayContext, 'stats'> & { host: string; port: number },
): Promise<{ port: number; close(): Promise<void> }> {
  const { host, port, locks, onFailure } = options;
  const context = { locks, onFailure, stats: new Stats() };
  const order = new KeyOrder(locks);
  const sockets = new Set<Socket>();
  const unfinished = new Set<Promise<void>>();
  const server = createServer(
    { allowHalfOpen: true, noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS },
    (socket) => {
      const { over } = new GatewayConnection(socket, context, order);
      sockets.add(socket.on('close', () => sockets.delete(socket)));
      unfinished.add(over);
      void over.then(() => unfinished.delete(over));
    },
  );
  await once(server.listen({ host, port, backlog: BACKLOG }), 'listening');
  server.on('error', (error) => {
    context.stats.counters.connect_errors++;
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
