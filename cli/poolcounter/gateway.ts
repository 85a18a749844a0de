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
