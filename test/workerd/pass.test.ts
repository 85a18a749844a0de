import { env, exports } from 'cloudflare:workers';
import { expect, onTestFinished, test } from 'vitest';
import service from '../../src/hosts/cloudflare/worker.ts';
import { signToken } from '../../src/server/token.ts';
import { frames, routes } from '../support/wire.ts';
import { keyObject } from './key-object.ts';

const SECRET = env.HERDLOCK_TOKEN;
const ORIGIN = 'https://locks.test';
const offering = (pass) => ({ 'sec-websocket-protocol': `herdlock.v1, pass.${pass}` });
const using = (token) => routes(ORIGIN, token, (url, init) => service.fetch(new Request(url, init), env));
const passFor = (key, token = SECRET) => using(token).post('pass', { key });

function handshake(key, pass, bindings = env) {
  const headers = { upgrade: 'websocket', ...offering(pass) };
  const url = `${ORIGIN}/v1/socket?key=${encodeURIComponent(key)}`;
  return service.fetch(new Request(url, { headers }), bindings);
}

async function open(key, pass) {
  const { webSocket, headers } = await handshake(key, pass);
  expect(headers.get('sec-websocket-protocol')).toBe('herdlock.v1');
  webSocket.accept();
  return frames(webSocket);
}

/** Returns the status and message of a handshake that must not get as far as the namespace. */
async function refusalOf(key, pass) {
  const LOCKS = { getByName: () => expect.unreachable() };
  const response = await handshake(key, pass, { ...env, LOCKS });
  return `${response.status} ${(await response.json()).message}`;
}

test('a pass opens its key for ten seconds, and the socket outlives it', async () => {
  const { key, clock } = keyObject();
  const { pass, validForMs } = await passFor(key);
  expect(validForMs).toBe(10_000);
  clock.nowMs += 9999;
  const socket = await open(key, pass);
  clock.nowMs += 2;
  expect(await refusalOf(key, pass)).toMatch(/^401 The pass has expired/);
  expect(await socket.ask('acquire-for-me')).toMatchObject({ status: 'locked', key });
});

test('a pass opens no other key, not even one that starts with its own', async () => {
  const { key } = keyObject();
  const { pass } = await passFor(key);
  for (const other of ['other', `${key}:1`])
    expect(await refusalOf(other, pass)).toMatch(/^403 This pass is for/);
});

test('a pass is no token, and a token is no pass', async () => {
  const { key, clock } = keyObject();
  const { pass } = await passFor(key);
  expect(await using(pass).status(key)).toMatchObject({ status: 'unauthorized' });
  for (const op of ['pass', 'acquire-for-me', 'force-release']) {
    const init = { method: 'POST', headers: offering(pass), body: JSON.stringify({ key }) };
    expect((await exports.default.fetch(`${ORIGIN}/v1/${op}`, init)).status).toBe(401);
  }

  const token = await signToken({ prefix: '', admin: true, untilMs: clock.nowMs + 60_000 }, SECRET);
  const [header, , signature] = pass.split('.');
  const otherClaims = (await passFor('other')).pass.split('.')[1];
  for (const wrong of [SECRET, token, `${header}.${otherClaims}.${signature}`])
    expect(await refusalOf('other', wrong)).toMatch(/^401 The pass is wrong/);
});

test('a pass and its socket end with the token behind them', async () => {
  const { key, clock } = keyObject();
  const token = await signToken({ prefix: key, admin: false, untilMs: clock.nowMs + 3000 }, SECRET);
  const { pass, validForMs } = await passFor(key, token);
  expect(validForMs).toBeLessThanOrEqual(3000);
  const socket = await open(key, pass);
  clock.nowMs += 3001;
  expect(await refusalOf(key, pass)).toMatch(/^401/);
  expect(await socket.ask('acquire-for-me')).toMatchObject({ status: 'unauthorized' });
});

test('a pass and its socket end with the secret behind them', async () => {
  onTestFinished(() => Object.assign(env, { HERDLOCK_TOKEN: SECRET }));
  env.HERDLOCK_TOKEN = `${SECRET},old-secret`;
  const { key, evict } = keyObject();
  const { pass } = await passFor(key, 'old-secret');
  const [socket, bystander] = [await open(key, pass), await open(key, (await passFor(key)).pass)];
  const { id } = await socket.ask('acquire-for-me');

  env.HERDLOCK_TOKEN = SECRET;
  await evict();
  expect(await refusalOf(key, pass)).toMatch(/^401 The pass is wrong/);
  expect(await socket.ask('renew', { id })).toMatchObject({ status: 'unauthorized' });
  expect(await bystander.ask('acquire-for-me', { waitMs: 0 })).toMatchObject({ status: 'timeout' });
});
