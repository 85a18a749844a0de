import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { connect } from 'node:net';
import { pipeline } from 'node:stream';
import { expect, onTestFinished, test } from 'vitest';
import { STANDALONE } from './entry-points.ts';
import { contend, expectSockets, program, resultFor, wayToService } from './job.ts';
import { project } from './project.ts';
import { bin, DENO, node, tool } from './tools.ts';

/** Starts a forward proxy that takes every request and tunnel to this port, whatever address it names. */
async function forwardProxy(port: number) {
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
  return `http://127.0.0.1:${server.address().port}`;
}

const SET_DISPATCHER = `const { ProxyAgent, setGlobalDispatcher } = require('undici');
setGlobalDispatcher(new ProxyAgent(process.env.HTTP_PROXY));`;

test.each([
  ['Node 24 with --use-env-proxy', 'sockets', [node(24), '--use-env-proxy']],
  ['Node 22 with a dispatcher', 'sockets', [node(22), '--require=./dispatcher.cjs']],
  ['Node 20 with a dispatcher', 'HTTP', [node(20), '--require=./dispatcher.cjs']],
  ['Bun', 'HTTP', [bin('bun'), '--no-install']],
  ['Deno', 'HTTP', [DENO, 'run', '--allow-net', '--allow-env']],
])('behind a proxy, %s uses %s and nothing goes round the proxy', async (_, transport, runtime) => {
  const app = await project();
  app.link('undici', tool('undici'));
  app.write('dispatcher.cjs', SET_DISPATCHER);
  app.write('app.mjs', program('import'));
  const direct = await wayToService();
  const { proxy: behind } = await wayToService();
  const HTTP_PROXY = await forwardProxy(behind.port);
  const env = { ...direct.env, HTTP_PROXY, http_proxy: HTTP_PROXY, NO_PROXY: '', no_proxy: '' };

  const { stdout } = await contend((KEY) => app.run([...runtime, 'app.mjs'], { ...env, KEY }));
  expect(JSON.parse(stdout)).toEqual(resultFor(STANDALONE));
  expect(direct.proxy.counts.connections).toBe(0);
  if (transport === 'sockets') expectSockets(behind);
  else expect(behind.requests).toContain('POST /v1/release');
});
