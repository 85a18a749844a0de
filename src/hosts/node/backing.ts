import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import { LockError } from '../../protocol/lock-error.ts';
import type { Failure, KeyRequest, Reply } from '../../protocol/messages.ts';
import type { AccessEnv, Backing } from '../../server/http/backing.ts';
import { KeyGateway, outlivesToken } from '../../server/key/key-gateway.ts';
import { busyKeys } from '../../server/table/busy-keys.ts';
import type { KeyTable } from '../../server/table/key-table.ts';
import { SocketForAll } from '../../server/table/socket-for-all.ts';
import { SocketForOne } from '../../server/table/socket-for-one.ts';
import type { HostSocket, TableSocket } from '../../server/table/table-socket.ts';
import type { Rights } from '../../server/token.ts';

export interface NodeEnv extends AccessEnv {
  /** Present if the request is a WebSocket's handshake, and completes it. */
  accept?(adopt: (raw: HostSocket) => TableSocket): void;
}

const NO_HANDSHAKE: Failure = {
  status: 'invalid',
  message: 'This route needs the header "Connection: Upgrade" too. Open it as a WebSocket.',
};

function open(
  table: KeyTable,
  { accept }: NodeEnv,
  adopt: (raw: HostSocket) => TableSocket,
): Response | Failure {
  if (table.failure || !accept) return table.failure ?? NO_HANDSHAKE;
  accept(adopt);
  return new Response(null, { headers: RESPONSE_ALREADY_SENT.headers });
}

class TableKeys extends KeyGateway {
  readonly #table: KeyTable;
  readonly #env: NodeEnv;
  readonly #rights: Rights;

  constructor(table: KeyTable, env: NodeEnv, rights: Rights) {
    super();
    this.#table = table;
    this.#env = env;
    this.#rights = rights;
  }

  call(key: string, request: KeyRequest, signal?: AbortSignal): Promise<Reply> {
    return this.#table.call(key, request, signal, outlivesToken(request) ? undefined : this.#rights.untilMs);
  }

  async openSocket(
    key: string,
    _protocol: string | undefined,
    isWatch?: boolean,
  ): Promise<Response | Failure> {
    return open(this.#table, this.#env, (raw) => {
      const socket = new SocketForOne(this.#table, raw, this.#rights, key);
      if (isWatch) socket.watch();
      return socket;
    });
  }
}

/** One table for all keys, which is also the board. */
export function backingOf(table: KeyTable): Backing<NodeEnv> {
  return {
    keys: (env, rights) => new TableKeys(table, env, rights),
    busyKeys: (_env, query) =>
      table.whenStored(
        table.failure ?? busyKeys(table.keys, query, table.nowMs(), table.cappedKeys(query.prefix)),
      ),
    checkHealth() {
      const failure = table.checkHealth();
      if (failure) throw new LockError('unavailable', failure.message);
    },
    openSocketForAll: (env, rights) => open(table, env, (raw) => new SocketForAll(table, raw, rights)),
  };
}
