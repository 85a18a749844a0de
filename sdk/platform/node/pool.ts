/** The SDK's own HTTP connections. `fetch` has no way to drop one that may be dead, or to ask for a new one. */
import http from 'node:http';
import https from 'node:https';
import { onAbort } from '../../../src/leasing/signal.ts';
import type { ConnectionPool } from '../platform.ts';

/** An idle connection is closed before the other side is likely to close it under a request. */
const KEEP_ALIVE = { keepAlive: true, timeout: 4000 };

/** One for each origin. All of a process's clients share them. */
const agents = new Map<string, http.Agent>();

export const pool: ConnectionPool = {
  send(address, { method, headers, body }, signal) {
    const url = new URL(address);
    const { Agent, request } = url.protocol === 'https:' ? https : http;
    const agent = agents.get(url.origin) ?? new Agent(KEEP_ALIVE);
    agents.set(url.origin, agent);
    return new Promise((resolve, reject) => {
      const outgoing = request(url, { method, headers, agent }, (response) => {
        let text = '';
        response.setEncoding('utf8').on('error', reject);
        response.on('data', (chunk) => (text += chunk));
        response.on('end', () => {
          resolve({
            status: response.statusCode as number,
            text,
            header: (name) => response.headers[name] as string | undefined,
          });
        });
      });
      const unlisten = onAbort(signal, () => outgoing.destroy(new Error('The request was withdrawn.')));
      // A call that is pending keeps the process alive by other means, and a renewal must not.
      outgoing.on('socket', (socket) => socket.unref());
      outgoing.on('error', reject).on('close', unlisten).end(body);
    });
  },

  dropIdle(address) {
    const idle = agents.get(new URL(address).origin)?.freeSockets ?? {};
    for (const socket of Object.values(idle).flat()) socket?.destroy();
  },
};
