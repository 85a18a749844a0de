import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { createLocks } from '../../sdk/index.ts';
import { postgres } from '../../sdk/postgres.ts';

function message(type, body) {
  const head = Buffer.alloc(5, type);
  head.writeInt32BE(body.length + 4, 1);
  return Buffer.concat([head, Buffer.from(body)]);
}

// A real server sends these in one packet only by chance. An error that nobody listens for fails the whole run.
test('a connection that is terminated as it opens fails the call, and not the process', async () => {
  const loginThenEnd = Buffer.concat([
    message('R', '\0\0\0\0'),
    message('Z', 'I'),
    message('E', 'SFATAL\0C57P01\0Mterminating connection due to administrator command\0\0'),
  ]);
  const server = createServer((socket) =>
    socket.on('error', () => {}).once('data', () => socket.end(loginThenEnd)),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const url = `postgres://user@127.0.0.1:${server.address().port}/locks`;
  await using locks = createLocks({ backend: postgres({ url, timeoutMs: 1000 }) });
  await expect(locks.inspect('key')).rejects.toMatchObject({ code: 'unavailable' });
});
