import { createLocks, edge } from 'herdlock';
import service, { BoardObject, type Env, LockObject } from 'herdlock/worker';

interface Bindings {
  HERDLOCK: Fetcher;
  LOCKS: DurableObjectNamespace<LockObject>;
  BOARD: DurableObjectNamespace<BoardObject>;
  SECRET: string;
}

export { BoardObject };

export class OwnLockObject extends LockObject {
  constructor(context: DurableObjectState, { LOCKS }: Bindings) {
    super(context, { LOCKS });
  }

  async replay(socket: WebSocket, request: Request): Promise<Response> {
    this.webSocketMessage(socket, 'ping');
    this.webSocketClose(socket);
    this.webSocketError(socket);
    this.alarm();
    return this.fetch(request);
  }
}

export default {
  async fetch(request, { HERDLOCK, LOCKS, BOARD, SECRET }, context) {
    const env: Env = { LOCKS, BOARD, HERDLOCK_TOKEN: SECRET, HERDLOCK_ORIGINS: 'https://app.example.com' };
    if (request.method === 'POST') return service.fetch(request, env, context);
    // Any object with `getByName` will do as a namespace.
    const inEurope = { getByName: (name: string) => LOCKS.jurisdiction('eu').getByName(name) };
    if (request.headers.has('upgrade')) return service.fetch(request, { LOCKS: inEurope });
    const locks = createLocks({ backend: edge({ fetch: HERDLOCK, token: SECRET }) });
    return locks.withLock('counter', ({ fence }) => new Response(`${fence}`));
  },
} satisfies ExportedHandler<Bindings>;
