import { once } from 'node:events';
import { afterAll, expect } from 'vitest';
import { WebSocket } from 'ws';
import { serve } from '../support/serve.ts';
import { frames, routes } from '../support/wire.ts';

/** Plain `fetch` and `ws`, pointed at a running service. */
export function wireTo({ url, token }) {
  const http = routes(url, token);
  return {
    ...http,
    async open(key, protocols = [], headers = { authorization: `Bearer ${token}` }) {
      const socket = new WebSocket(`${url}/v1/socket?key=${encodeURIComponent(key)}`, protocols, { headers });
      await once(socket, 'open');
      // The service's end is seen through `closed`.
      socket.on('error', () => {});
      return frames(socket);
    },
    /** Nothing tells a caller over HTTP that it has joined the queue. */
    untilWaiting: (key, count) => expect.poll(async () => (await http.status(key)).waiting).toBe(count),
  };
}

/** A real `herdlock serve` that lasts as long as the test file. */
export async function served(options = {}) {
  const service = await serve(options);
  afterAll(() => service.stop());
  return { ...service, ...wireTo(service) };
}

/** Matches a failure over HTTP whose message contains `cause`. */
export function refusal(code, status, cause = '') {
  return { code, status, message: expect.stringContaining(cause) };
}
