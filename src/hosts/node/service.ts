import type { Server } from 'node:http';
import { systemClock } from '../../leasing/clock.ts';
import { newId, type Runtime, systemRandomBytes } from '../../leasing/runtime.ts';
import { page } from '../../server/board/page/page.ts';
import type { AccessEnv } from '../../server/http/backing.ts';
import { createRouter } from '../../server/http/router.ts';
import { log } from '../../server/log.ts';
import { KeyTable } from '../../server/table/key-table.ts';
import { Metrics } from '../../server/table/metrics.ts';
import { backingOf, type NodeEnv } from './backing.ts';
import { Database } from './database.ts';
import { createHttpServer } from './http-server.ts';

export interface Service {
  /** It is not listening yet. */
  server: Server;
  /** Stores what is pending, and closes the file and every connection. */
  stop(): void;
}

const runtime: Runtime = {
  clock: systemClock,
  randomBytes: systemRandomBytes,
  keepAlive: (work) => void work.catch(() => {}),
};

/** Opens the service on a folder that the caller has to itself. Throws if the folder cannot be used. */
export function openService(folder: string, env: AccessEnv): Service {
  const storage = new Database(folder);
  const metrics = new Metrics();
  const table = new KeyTable({ ...runtime, storage, log, metrics, afterTurn: setImmediate });
  const router = createRouter(runtime, { ...backingOf(table), metrics: () => metrics.print(table) });
  router.get('/', () => page(newId(runtime)));
  const server = createHttpServer((request, accept) =>
    router.fetch(request, { ...env, accept } satisfies NodeEnv),
  );
  const connections = new Set<{ destroy(): void }>();
  server.on('connection', (socket) => {
    connections.add(socket);
    socket.on('close', () => connections.delete(socket));
  });
  return {
    server,
    stop() {
      table.stop();
      server.close();
      for (const connection of connections) connection.destroy();
      storage.close();
    },
  };
}
