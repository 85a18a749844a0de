// The least that a durable lock on this platform could do: one write for each message, and a reply.
import { DurableObject } from 'cloudflare:workers';

interface Env {
  LOCKS: DurableObjectNamespace;
}

const ERASE_AFTER_MS = 300_000;

export class LockObject extends DurableObject<Env> {
  #writes = 0;
  #joined = 0;

  override fetch(request: Request): Response {
    const { pathname, searchParams } = new URL(request.url);
    if (pathname === '/waiting') return new Response(String(this.#joined - 1));
    if (pathname === '/write') {
      // A key that may never be used again needs an alarm, or its storage would stay for ever.
      if (this.#writes === 0 && searchParams.has('alarm'))
        void this.ctx.storage.setAlarm(Date.now() + ERASE_AFTER_MS);
      this.#write();
      return new Response('written');
    }
    const { 0: client, 1: server } = new WebSocketPair();
    this.ctx.acceptWebSocket(server);
    return new Response(null, { status: 101, webSocket: client });
  }

  override webSocketMessage(socket: WebSocket, message: string | ArrayBuffer): void {
    if (message === 'join') {
      if (++this.#joined === 1) socket.send('first');
      return;
    }
    this.#write();
    if (message === 'broadcast') for (const each of this.ctx.getWebSockets()) each.send('done');
    else socket.send('written');
  }

  override webSocketClose(socket: WebSocket): void {
    socket.close(1000);
  }

  override alarm(): Promise<void> {
    return this.ctx.storage.deleteAll();
  }

  #write(): void {
    this.ctx.storage.kv.put('row', ++this.#writes);
  }
}

export default {
  fetch(request, env) {
    return env.LOCKS.getByName(new URL(request.url).searchParams.get('key') ?? '').fetch(request);
  },
} satisfies ExportedHandler<Env>;
