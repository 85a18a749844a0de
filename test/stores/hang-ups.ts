// A server may hang up in the same packet as a reply, before any promise has resolved. Drivers tell of that with an
// `error` event, which ends the process if nobody listens. Here it would fail the whole run.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { expect } from 'vitest';
import { onPort } from './databases.ts';
import { test } from './server-test.ts';

function postgresError(fields) {
  const head = Buffer.alloc(5, 'E');
  head.writeInt32BE(fields.length + 4, 1);
  return Buffer.concat([head, Buffer.from(fields)]);
}

function mysqlError(code, text) {
  const head = Buffer.alloc(7, 0xff);
  head.writeUInt32LE(text.length + 3);
  head.writeUInt16LE(code, 5);
  return Buffer.concat([head, Buffer.from(text)]);
}

/** What each server says unasked, as it ends a connection. */
const LAST_WORDS = {
  postgres: postgresError('SFATAL\0C57P01\0Mterminating connection due to administrator command\0\0'),
  mysql: mysqlError(1927, '#70100Connection was killed'),
  redis: Buffer.from('-ERR max number of clients reached\r\n'),
  memcached: Buffer.from('ERROR Too many open connections\r\n'),
};

/** A proxy that ends a connection along with the reply of that number, counted over all of them, and then heals. */
async function hangingUpAt(reply, server, lastWords) {
  let replies = 0;
  const proxy = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: server.port, host: '127.0.0.1', noDelay: true });
    for (const [socket, other] of [
      [client, upstream],
      [upstream, client],
    ])
      socket.on('error', () => {}).on('close', () => other.destroySoon());
    client.pipe(upstream);
    upstream.on('data', (chunk) =>
      ++replies === reply ? client.end(Buffer.concat([chunk, lastWords])) : client.write(chunk),
    );
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  const url = onPort(server.url, proxy.address().port);
  return { url, hasHungUp: () => replies >= reply, stop: () => void proxy.close() };
}

export function hangUpTests(product, server, at) {
  test('a hang-up that comes with any reply costs neither the lock nor the process', async ({
    open,
    later,
    key,
  }) => {
    await open(at()).withLock(key, () => {});
    for (let reply = 1; ; reply++) {
      const proxy = await hangingUpAt(reply, server, LAST_WORDS[product]);
      later(proxy.stop);
      const locks = open(at(proxy.url));
      expect(await locks.withLock(key, () => reply)).toBe(reply);
      await locks.close();
      if (!proxy.hasHungUp()) return expect(reply).toBeGreaterThan(2);
    }
  });
}
