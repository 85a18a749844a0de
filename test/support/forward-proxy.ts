import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { connect } from 'node:net';
import { pipeline } from 'node:stream';
import { onTestFinished } from 'vitest';

/** Starts a forward proxy that takes every request and tunnel to this port, whatever address it names. */
export async function forwardProxy(port: number) {
  const server = createServer((incoming, response) => {
    const { pathname, search } = new URL(incoming.url);
    const { method, headers } = incoming;
    const passed = request({ host: '127.0.0.1', port, path: pathname + search, method, headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    incoming.pipe(passed.on('error', () => response.destroy()));
  });
  server.on('connect', (_request, client) => {
    client.write('HTTP/1.1 200 OK\r\n\r\n');
    pipeline(client, connect(port, '127.0.0.1'), client, () => {});
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const own = server.address().port;
  return { port: own, url: `http://127.0.0.1:${own}` };
}
