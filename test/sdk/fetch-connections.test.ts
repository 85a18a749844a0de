import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { watchFetch } from '../../sdk/platform/node/fetch-connections.ts';

/** `held` gives the response to `/slow`, which is left to the test. Idle connections never time out. */
async function origin() {
  const held = Promise.withResolvers();
  const open = new Set();
  const server = createServer({ keepAliveTimeout: 3_600_000 }, (request, response) =>
    request.url === '/slow' ? held.resolve(response) : response.end(),
  );
  server.on('connection', (socket) => open.add(socket.on('close', () => open.delete(socket))));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}`;
  return { url, open, held: held.promise, get: async (path) => (await fetch(url + path)).text() };
}

test("only the service's idle connections are dropped, and the application's requests go on", async () => {
  const [service, other] = [await origin(), await origin()];
  const drop = watchFetch(`${service.url}/locks`, 0);
  const slow = service.get('/slow');
  const response = await service.held;
  await Promise.all([service.get('/'), service.get('/'), other.get('/')]);
  expect(service.open.size).toBe(3);
  drop();
  await expect.poll(() => service.open.size).toBe(1);
  response.end('whole');
  expect([await slow, other.open.size]).toEqual(['whole', 1]);
});
