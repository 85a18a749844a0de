import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, onTestFinished, test, vi } from 'vitest';
import { WebSocketServer } from 'ws';
import { socketsThrough } from '../../sdk/backends/edge/fetch-socket.ts';
import { openUndiciSocket } from '../../sdk/platform/node/undici-socket.ts';
import { openWsSocket } from '../../sdk/platform/node/ws-socket.ts';
import { openWithPass } from '../../sdk/platform/pass-socket.ts';
import { USER_AGENT } from '../../src/protocol/version.ts';

/** Starts a server that issues one pass, and echoes frames. `handshakes` has each upgrade's request. */
async function echoServer() {
  const server = createServer((_, response) => response.end('{ "status": "ok", "pass": "a-pass" }'));
  const sockets = new WebSocketServer({ server });
  const handshakes = [];
  sockets.on('connection', (socket, request) => {
    handshakes.push(request);
    socket.on('message', (data) => socket.send(String(data)));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    for (const { socket } of handshakes) socket.destroy();
    server.close().closeAllConnections();
  });
  return { url: `http://127.0.0.1:${server.address().port}/v1/socket?key=k`, handshakes };
}

const spies = () => ({ opened: vi.fn(), received: vi.fn(), closed: vi.fn() });

async function echoOnce(open, url) {
  const events = spies();
  const socket = open(url, 'the-token', events, fetch);
  await expect.poll(() => events.opened).toHaveBeenCalled();
  socket.send('hello');
  await expect.poll(() => events.received).toHaveBeenCalledWith('hello');
  return { socket, events };
}

for (const [name, open] of Object.entries({ "Node's WebSocket": openUndiciSocket, ws: openWsSocket })) {
  test(`${name} sends the token and the user agent as headers, and asks for no compression`, async () => {
    const { url, handshakes } = await echoServer();
    await echoOnce(open, url);
    const [{ headers }] = handshakes;
    expect(headers).toMatchObject({ authorization: 'Bearer the-token', 'user-agent': USER_AGENT });
    expect(Object.keys(headers).filter((each) => /protocol|extensions|herdlock/.test(each))).toEqual([]);
  });

  test(`${name} drops a connection whose other end does not answer a close`, async () => {
    const { url, handshakes } = await echoServer();
    const { socket, events } = await echoOnce(open, url);
    handshakes[0].socket.pause();
    socket.close();
    await expect.poll(() => events.closed).toHaveBeenCalled();
  });
}

test("the application's own WebSocket is left as it is", async () => {
  const { url, handshakes } = await echoServer();
  const unrefs = [];
  const watch = ({ socket }) => unrefs.push(vi.spyOn(socket, 'unref'));
  subscribe('undici:client:sendHeaders', watch);
  onTestFinished(() => unsubscribe('undici:client:sendHeaders', watch));
  await Promise.all([echoOnce(openUndiciSocket, url), once(new WebSocket(url), 'open')]);
  expect(unrefs.map(({ mock }) => mock.calls.length).sort()).toEqual([0, 1]);
  const theirs = handshakes.find(({ headers }) => !headers.authorization);
  expect(theirs.headers['sec-websocket-extensions']).toContain('permessage-deflate');
});

test('where no header can be set, the handshake has a pass and nothing of the token', async () => {
  const { url, handshakes } = await echoServer();
  await echoOnce(openWithPass, url);
  expect(handshakes).toMatchObject([
    { url: '/v1/socket?key=k', headers: { 'sec-websocket-protocol': 'herdlock.v1, pass.a-pass' } },
  ]);
});

test('a socket that is closed while its pass is on the way never opens', async () => {
  const { url, handshakes } = await echoServer();
  const events = spies();
  openWithPass(url, 'the-token', events, (to, init) => fetch(to, { ...init, signal: null })).close();
  await expect.poll(() => events.closed).toHaveBeenCalled();
  expect(handshakes).toEqual([]);
});

test('a handshake through fetch has the user agent', () => {
  const fetch = vi.fn(async () => new Response());
  socketsThrough(fetch, USER_AGENT)('https://herdlock/v1/socket?key=k', 'the-token', spies());
  expect(fetch.mock.calls[0][1].headers).toMatchObject({ 'user-agent': USER_AGENT });
});
