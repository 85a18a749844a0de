import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { expect, test } from 'vitest';
import { WebSocket } from 'ws';
import { refusal, served } from '../service/served.ts';
import { CLI, HOST } from '../support/serve.ts';
import { frames, newKey, routes } from '../support/wire.ts';
import { sign } from './sign.ts';

const { url, token, open, status } = await served();
const flags = ['--prefix', 'key:', '--no-head-start', '--subject', 'free tier'];
const plain = execFileSync(process.execPath, [CLI, 'token', ...flags], {
  env: { HERDLOCK_TOKEN: token },
  encoding: 'utf8',
}).trim();
const api = routes(url, plain);
const bearer = (token) => ({ authorization: `Bearer ${token}` });
const OPS = [
  ['acquire-for-me'],
  ['acquire-for-any'],
  ['acquire-once'],
  ['throttle', { rate: 1, perMs: 1000 }],
];

test('the token says what it was made with', async () => {
  expect(await api.raw('/v1/token')).toMatchObject({ subject: 'free tier', noHeadStart: true });
});

test('over HTTP a head start is forbidden on every route that queues, and none at all is not', async () => {
  const key = newKey();
  const forbidden = refusal(403, 'forbidden', 'headStartMs');
  for (const [op, terms] of OPS)
    expect(await api.send(op, { key, ...terms, headStartMs: 1 })).toEqual(forbidden);
  expect(await api.send('acquire-all', { keys: [key], headStartMs: '1' })).toEqual(forbidden);
  expect(await api.post('acquire-for-me', { key, headStartMs: 0, waitMs: 0 })).toMatchObject({
    status: 'locked',
  });
});

const sockets = {
  'a token': (key, token) => open(key, [], bearer(token)),
  async 'a pass'(key, token) {
    const { pass } = await routes(url, token).post('pass', { key });
    return open(key, ['herdlock.v1', `pass.${pass}`], {});
  },
};

test.for(Object.keys(sockets))("a key's socket that %s opened keeps to the token", async (way) => {
  const key = newKey();
  const socket = await sockets[way](key, plain);
  for (const [op, terms] of OPS)
    expect(await socket.ask(op, { ...terms, headStartMs: 1 })).toMatchObject({ status: 'forbidden' });
  expect(await status(key)).toEqual({ status: 'ok', key, holders: [], waiting: 0, waiters: [] });
  const other = await sockets[way](key, sign({ prefix: '' }, token));
  expect(await other.ask('acquire-for-me', { headStartMs: 1 })).toMatchObject({ status: 'locked' });
});

test.runIf(HOST === 'node')('so does the socket for all keys', async () => {
  const socket = new WebSocket(`${url}/v1/socket`, { headers: bearer(plain) });
  await once(socket, 'open');
  const { say, close } = frames(socket);
  const ask = (headStartMs) =>
    say(JSON.stringify([{ link: 1, ref: 1, op: 'acquire-for-me', key: 'key:all', headStartMs }]));
  expect(await ask(1)).toMatchObject([{ link: 1, status: 'forbidden' }]);
  expect(await ask(0)).toMatchObject([{ link: 1, status: 'locked' }]);
  await close();
});
