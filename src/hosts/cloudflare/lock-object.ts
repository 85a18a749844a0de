import { DurableObject } from 'cloudflare:workers';
import { systemClock } from '../../leasing/clock.ts';
import { systemRandomBytes } from '../../leasing/runtime.ts';
import type { KeyRequest } from '../../protocol/messages.ts';
import { secretsIn } from '../../protocol/secrets.ts';
import type { Env } from '../../server/http/router.ts';
import { idOfSecret } from '../../server/key/admission.ts';
import { HolderTable, type SlotRows } from '../../server/key/holder-table.ts';
import { type KeyHost, KeyServer } from '../../server/key/key-server.ts';
import { NO_HEAD_START_HEADER, SECRET_ID_HEADER, UNTIL_HEADER } from '../../server/key/key-stubs.ts';
import { watchKey } from '../../server/key/key-watcher.ts';
import { log } from '../../server/log.ts';
import { placed } from '../../server/placement.ts';

function rowsOf(storage: DurableObjectStorage): SlotRows {
  return {
    list: () => storage.kv.list(),
    put: (name, row) => storage.kv.put(name, row),
    transaction: (work) => storage.transactionSync(work),
  };
}

function hostOf(ctx: DurableObjectState): KeyHost {
  const { storage } = ctx;
  return {
    nowMs: () => Date.now(),
    after: systemClock.after,
    randomBytes: systemRandomBytes,
    openStorage: () => new HolderTable(rowsOf(storage)),
    sockets: {
      list: () => ctx.getWebSockets(),
      lastPingAtMs: (socket) => ctx.getWebSocketAutoResponseTimestamp(socket as WebSocket)?.getTime(),
    },
    // Neither is awaited: if one fails, the platform resets the object before any reply leaves.
    setAlarm: (atMs) => void storage.setAlarm(atMs),
    erase: () => void storage.deleteAll(),
    log,
  };
}

/** The Durable Object of one key. It only passes the platform's events to `KeyServer`. */
export class LockObject extends DurableObject<Env> {
  #server!: KeyServer;

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env);
    ctx.setWebSocketAutoResponse(new WebSocketRequestResponsePair('ping', 'pong'));
    void ctx.blockConcurrencyWhile(async () => {
      const board = env.BOARD && placed(env.BOARD, env);
      const watcher = watchKey(ctx.id.name, board, () => this.#server.tick());
      const secretIds = await Promise.all(secretsIn(env.HERDLOCK_TOKEN).map(idOfSecret));
      this.#server = new KeyServer({ ...hostOf(ctx), watcher, secretIds }, await ctx.storage.getAlarm());
    });
  }

  override async fetch(request: Request): Promise<Response> {
    const untilMs = Number(request.headers.get(UNTIL_HEADER)) || undefined;
    if (request.method === 'POST') {
      return Response.json(
        await this.#server.call(await request.json<KeyRequest>(), request.signal, untilMs),
      );
    }
    const { 0: client, 1: server } = new WebSocketPair();
    this.ctx.acceptWebSocket(server);
    const query = new URL(request.url).searchParams;
    const key = query.get('key') as string;
    const rights = request.headers.has(NO_HEAD_START_HEADER)
      ? { untilMs, noHeadStart: true as const }
      : { untilMs };
    this.#server.opened(server, key, rights, request.headers.get(SECRET_ID_HEADER) ?? undefined);
    if (query.has('watch')) this.#server.watch(server);
    const protocol = request.headers.get('sec-websocket-protocol');
    const headers = protocol === null ? undefined : { 'sec-websocket-protocol': protocol };
    return new Response(null, { status: 101, webSocket: client, headers });
  }

  override webSocketMessage(socket: WebSocket, data: string | ArrayBuffer): void {
    this.#server.received(socket, data);
  }

  override webSocketClose(socket: WebSocket): void {
    this.#server.closed(socket);
    // The peer's code is not echoed, because 1005 and 1006 may not be sent.
    socket.close(1000);
  }

  override webSocketError(socket: WebSocket): void {
    this.#server.closed(socket);
  }

  override alarm(): void {
    this.#server.alarm();
  }
}
