import { expect, test } from 'vitest';
import { forwardProxy } from '../support/forward-proxy.ts';
import { STANDALONE } from './entry-points.ts';
import { contend, expectSockets, program, resultFor, wayToService } from './job.ts';
import { project } from './project.ts';
import { bin, DENO, node, tool } from './tools.ts';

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
  const { url: HTTP_PROXY } = await forwardProxy(behind.port);
  const env = { ...direct.env, HTTP_PROXY, http_proxy: HTTP_PROXY, NO_PROXY: '', no_proxy: '' };

  const { stdout } = await contend((KEY) => app.run([...runtime, 'app.mjs'], { ...env, KEY }));
  expect(JSON.parse(stdout)).toEqual(resultFor(STANDALONE));
  expect(direct.proxy.counts.connections).toBe(0);
  if (transport === 'sockets') expectSockets(behind);
  else expect(behind.requests).toContain('POST /v1/release');
});
