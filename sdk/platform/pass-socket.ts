import { readMessage } from '../../src/protocol/replies.ts';
import { PASS_PROTOCOL, PROTOCOL } from '../../src/protocol/subprotocols.ts';
import type { Fetch, RawSocket, SocketEvents } from './platform.ts';
import { listenTo } from './standard-socket.ts';

/**
 * Opens a socket where no header can be set. A URL or a subprotocol reaches the service's logs, so the token
 * buys a short-lived pass over HTTP.
 */
export function openWithPass(url: string, token: string, events: SocketEvents, fetch: Fetch): RawSocket {
  if (!globalThis.WebSocket) throw new Error('This runtime has no WebSocket.');
  const handshake = new AbortController();
  let socket: RawSocket | undefined;

  async function open(): Promise<void> {
    const response = await fetch(new URL('pass', url).href, {
      method: 'POST',
      headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
      body: JSON.stringify({ key: new URL(url).searchParams.get('key') }),
      redirect: 'manual',
      signal: handshake.signal,
    });
    const { pass } = (readMessage(await response.text()) ?? {}) as { pass?: string };
    if (!pass || handshake.signal.aborted) return events.closed();
    socket = listenTo(new WebSocket(url.replace(/^http/, 'ws'), [PROTOCOL, PASS_PROTOCOL + pass]), events);
  }

  open().catch(() => events.closed());
  return {
    send: (text) => socket?.send(text),
    close: () => (socket ? socket.close() : handshake.abort()),
  };
}
