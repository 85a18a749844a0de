import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { WebSocket } from 'ws';
import { sendFrame } from '../../src/server/key/key-sockets.ts';
import { refusal } from '../service/served.ts';
import { HOUR_MS } from '../support/wire.ts';
import { socketForAll } from './links.ts';
import { clockAt, served } from './support.ts';

const long = { ttlMs: HOUR_MS };
const onEach = (count, fields) =>
  Array.from({ length: count }, (_, link) => ({ link, key: `key-${link}`, ref: 1, ...fields(link) }));

function rawRequest({ port }, start) {
  const socket = connect(port, '127.0.0.1');
  onTestFinished(() => void socket.destroy());
  socket.write(start);
  return socket;
}

test('a watch that does not read is closed', async () => {
  const service = await served();
  const [key, owner] = ['crowded', '\u0001'.repeat(128)];
  const holders = await service.open(key);
  // 1,000 such owners make each status nearly a megabyte.
  for (let count = 0; count < 20; count++)
    await Promise.all(
      Array.from({ length: 49 }, () => service.post('acquire-for-me', { key, owner, shared: true, ...long })),
    );
  const headers = { authorization: `Bearer ${service.token}` };
  const watch = new WebSocket(`${service.url}/v1/watch?key=${key}`, { headers }).on('error', () => {});
  await once(watch, 'open');
  watch.pause();
  const reader = new WebSocket(`${service.url}/v1/watch?key=${key}`, { headers }).on('error', () => {});
  await once(reader, 'message');
  // Each turn is one push to both, and all of them are more than the kernel's buffers and the limit together.
  for (let turn = 0; turn < 20; turn++) {
    const pushed = once(reader, 'message');
    await holders.ask('release', { id: (await holders.ask('acquire-for-me', { shared: true })).id });
    await pushed;
  }
  watch.resume();
  await once(watch, 'close');
  expect(reader.readyState).toBe(WebSocket.OPEN);
});

// workerd drains a Durable Object's socket into a buffer of its own, so there the figure stays at 0.
test("a Durable Object's socket is closed if the platform shows that it does not read", () => {
  const socket = { bufferedAmount: 2 ** 20, send: vi.fn(), close: vi.fn() };
  sendFrame(socket, 'first');
  socket.bufferedAmount = 5 * 2 ** 20;
  sendFrame(socket, 'second');
  expect([socket.send.mock.calls, socket.close.mock.calls]).toEqual([
    [['first']],
    [[1008, expect.any(String)]],
  ]);
});

test.for(['/v1/socket?key=k', '/v1/socket'])(
  '%s is closed if it sends frames and never reads',
  async (path) => {
    const service = await served();
    const socket = new WebSocket(service.url + path, {
      headers: { authorization: `Bearer ${service.token}` },
    });
    await once(
      socket.on('error', () => {}),
      'open',
    );
    socket.pause();
    // Each of these gets a refusal that lists every field.
    const message = { key: 'k', op: 'acquire-for-me', ref: 1, ['x'.repeat(128)]: 1 };
    const frame = JSON.stringify(path.includes('?') ? message : Array(100).fill({ link: 1, ...message }));
    let hasFailed = false;
    for (let sent = 0; sent < 200e6 && !hasFailed; sent += frame.length) {
      hasFailed = !!(await new Promise((resolve) => socket.send(frame, resolve)));
      await nextTurn();
    }
    expect(hasFailed).toBe(true);
    expect(await service.raw('/healthz')).toMatchObject({ code: 200 });
  },
);

test('a frame over 1 MiB closes its socket as soon as its length is known', async () => {
  const service = await served();
  const [own, all] = [await service.open('k'), await socketForAll(service)];
  for (const { socket } of [own, all]) socket.send('x'.repeat(33 * 2 ** 20));
  expect([(await own.closed).code, await all.closed]).toEqual([1009, 1009]);
});

test('headers and bodies that trickle have a deadline, and a long wait for a key has none', async () => {
  const service = await served();
  const held = await service.post('acquire-for-me', { key: 'k', ...long });
  const waiting = service.post('acquire-for-me', { key: 'k', waitMs: 60_000 });
  await service.untilWaiting('k', 1);
  const start = `POST /v1/renew HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ${service.token}\r\n`;
  const slow = ['', start, `${start}Content-Length: 100\r\n\r\n{`].map((each) =>
    text(rawRequest(service, each)),
  );
  for (const reply of await Promise.all(slow)) expect(reply).toMatch(/^HTTP\/1.1 408/);
  await service.post('release', held);
  expect(await waiting).toMatchObject({ status: 'locked' });
});

test('headers over 16 KiB are refused', async () => {
  const reply = text(
    rawRequest(await served(), `GET /healthz HTTP/1.1\r\nHost: x\r\nX: ${'x'.repeat(16_384)}\r\n\r\n`),
  );
  expect(await reply).toMatch(/^HTTP\/1.1 431/);
});

test('a request that offers HTTP/2, as Java does, is served with its body', async () => {
  const service = await served();
  const head = `POST /v1/acquire-for-me HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ${service.token}\r\n`;
  const socket = rawRequest(
    service,
    `${head}Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 11\r\n\r\n{"key":"k"}`,
  );
  expect(`${await once(socket, 'data')}`).toContain('"status":"locked"');
});

test('a connection beyond the limit on open files gets queue_full, and the others go on', async () => {
  const service = await served({ openFiles: 160 });
  const sockets = [];
  for (let count = 0; count < 48; count++) sockets.push(await service.open(`${count}`));
  expect(await service.send('acquire-for-me', { key: 'k' })).toEqual(
    refusal(429, 'queue_full', 'limit of 48 connections'),
  );
  expect(await sockets[0].ask('acquire-for-me')).toMatchObject({ status: 'locked' });
  await sockets[1].close();
  await expect.poll(() => service.raw('/healthz')).toMatchObject({ code: 200 });
});

test("one client's 10,000 leases outlive a kill under ulimit -n 1024, in a folder of a few files", async () => {
  const first = await served({ openFiles: 1024 });
  const before = await socketForAll(first);
  before.send(onEach(10_000, () => ({ op: 'acquire-for-me', ...long })));
  const leases = await before.take(10_000);
  await first.kill();
  const after = await socketForAll(await served({ dataDir: first.dataDir, openFiles: 1024 }));
  after.send(onEach(10_000, (link) => ({ op: 'renew', id: leases[link].id })));
  expect(await after.take(10_000)).toEqual(leases.map((lease) => ({ ...lease, status: 'renewed' })));
  expect(readdirSync(first.dataDir, { recursive: true }).length).toBeLessThanOrEqual(10);
});

test('it starts on 5,000 leases that have run out, and logs the end of each', async () => {
  const first = await served();
  const client = await socketForAll(first);
  client.send(onEach(5000, () => ({ op: 'acquire-for-me', ...long })));
  await client.take(5000);
  await first.kill();
  const second = await served({ dataDir: first.dataDir, env: clockAt(Date.now() + 2 * HOUR_MS) });
  expect(await second.post('acquire-for-me', { key: 'key-4999', waitMs: 0, ...long })).toMatchObject({
    status: 'locked',
  });
  await expect.poll(() => second.output().match(/"event":"expired"/g)?.length).toBe(5000);
});
