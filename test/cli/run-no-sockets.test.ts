import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { UNTIL_TOLD, useService } from './service.ts';

const { env, cli, status } = useService();

/** Starts a proxy that passes plain requests on, and leaves each WebSocket handshake to `onUpgrade`. */
async function httpOnlyProxy(onUpgrade) {
  const proxy = createServer((incoming, outgoing) => {
    const { method, headers, url } = incoming;
    const forwarded = request(env.HERDLOCK_URL + url, { method, headers }, (reply) =>
      reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers)),
    );
    incoming.pipe(forwarded.on('error', () => outgoing.destroy()));
  });
  proxy.on('upgrade', (_, socket) => {
    onTestFinished(() => void socket.destroy());
    onUpgrade(socket.on('error', () => {}));
  });
  onTestFinished(() => proxy.close().closeAllConnections());
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  return `http://127.0.0.1:${proxy.address().port}`;
}

test.each([
  ['refused', (socket) => socket.end('HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n')],
  ['reset', (socket) => socket.resetAndDestroy()],
  ['ignored', () => {}],
])('where WebSockets are %s, it holds, renews and waits over HTTP', async (key, onUpgrade) => {
  const url = await httpOnlyProxy(onUpgrade);
  const holder = cli('run', key, '--url', url, '--', ...UNTIL_TOLD);
  await holder.printed(/started/);
  const waiter = cli('run', key, '--url', url, '--wait', 'forever', '--', 'echo', 'ran');
  await expect.poll(() => status(key)).toMatchObject({ waiting: 1 });
  // The default TTL is 10 s, so only a renewal can make these add up to more.
  const lifeOf = ({ holders: [{ heldMs, expiresInMs }] }) => heldMs + expiresInMs;
  await expect.poll(() => status(key).then(lifeOf)).toBeGreaterThan(10_500);

  holder.child.stdin.write('\n');
  expect(await holder.ended).toMatchObject({ code: 0, stderr: '' });
  expect(await waiter.ended).toEqual({ code: 0, stdout: 'ran\n', stderr: '' });
});
