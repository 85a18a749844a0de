import { once } from 'node:events';
import { expect, test } from 'vitest';
import { WebSocket } from 'ws';
import { signToken } from '../../src/server/token.ts';
import { refusal, served } from '../service/served.ts';
import { HOUR_MS, newId, newKey } from '../support/wire.ts';
import { socketForAll } from './links.ts';

const service = await served({ host: 'node' });
const { url, post, status, untilWaiting } = service;
const long = { ttlMs: HOUR_MS, waitMs: HOUR_MS };
const scoped = async (prefix, untilMs = Date.now() + HOUR_MS) => ({
  url,
  token: await signToken({ prefix, admin: false, untilMs }, service.token),
});

async function refusedHandshake(path, protocols, headers) {
  const [, response] = await once(
    new WebSocket(`${url}${path}`, protocols, { headers }),
    'unexpected-response',
  );
  return { code: response.statusCode, ...JSON.parse((await response.toArray()).join('')) };
}

test('every reply says that it is offered', async () => {
  for (const path of ['/healthz', '/v1/status?key=k', '/nowhere'])
    expect((await fetch(url + path)).headers.get('herdlock-sockets')).toBe('all');
  const headers = { authorization: `Bearer ${service.token}` };
  const socket = new WebSocket(`${url}/v1/socket?key=k`, { headers });
  expect((await once(socket, 'upgrade'))[0].headers['herdlock-sockets']).toBe('all');
  socket.close();
});

test('it needs a token, and a pass is refused', async () => {
  expect(await refusedHandshake('/v1/socket', [], {})).toEqual(refusal(401, 'unauthorized', 'No token'));
  const { pass } = await post('pass', { key: 'k' });
  expect(await refusedHandshake('/v1/socket', ['herdlock.v1', `pass.${pass}`], {})).toEqual(
    refusal(403, 'forbidden', 'A pass opens'),
  );
});

test("links queue for one key as sockets do, beyond one socket's sixteen ids", async () => {
  const client = await socketForAll(service);
  const key = newKey();
  const ids = Array.from({ length: 40 }, newId);
  client.send(ids.map((id, link) => ({ link, key, op: 'acquire-for-me', ref: 'r', id, ...long })));
  const [held, ...queued] = await client.take(40);
  expect(held).toMatchObject({ link: 0, ref: 'r', status: 'locked', key, id: ids[0] });
  expect(queued).toEqual(
    queued.map((_, at) => ({ link: at + 1, ref: 'r', status: 'queued', position: at + 1 })),
  );
  client.send([{ link: 1, key, op: 'close' }]);
  expect(await client.ask(0, key, 'release', { id: ids[0] })).toMatchObject({ link: 2, status: 'locked' });
  expect(await client.next()).toEqual({ link: 0, ref: 1, status: 'released' });
  await post('force-release', { key });
  expect(await client.take(2)).toMatchObject([
    { link: 2, status: 'lost', id: ids[2], reason: 'forced' },
    { link: 3, status: 'locked' },
  ]);
});

test('a link is bound to its key while it is in use, and no longer', async () => {
  const client = await socketForAll(service);
  const [first, second] = [newKey(), newKey()];
  const { id } = await client.ask(7, first, 'acquire-for-me', long);
  expect(await client.ask(7, second, 'acquire-for-me')).toMatchObject({ link: 7, ref: 1, status: 'invalid' });
  await post('release', { key: first, id });
  expect(await client.ask(7, second, 'acquire-for-me')).toMatchObject({ status: 'locked', key: second });
});

test('the close of a link starts its grace alone, and the close of the socket starts all', async () => {
  const client = await socketForAll(service);
  const keys = [newKey(), newKey()];
  for (const [link, key] of keys.entries())
    await client.ask(link, key, 'acquire-for-me', { ...long, graceMs: 0 });
  client.send([{ link: 0, key: keys[0], op: 'close' }]);
  expect(await post('acquire-for-me', { key: keys[0] })).toMatchObject({ status: 'locked' });
  expect((await status(keys[1])).holders).toHaveLength(1);
  client.socket.terminate();
  expect(await post('acquire-for-me', { key: keys[1] })).toMatchObject({ status: 'locked' });
});

test('a kept lease is recalled on its link, and the next fence is above its block', async () => {
  const client = await socketForAll(service);
  const key = newKey();
  const { id, fence } = await client.ask(1, key, 'acquire-for-me', { ...long, keepMs: 1000 });
  const { lastFence } = await client.ask(1, key, 'renew', { id, fence });
  const next = post('acquire-for-me', { key });
  expect(await client.next()).toEqual({ link: 1, status: 'recall', id, stop: false });
  await client.ask(1, key, 'release', { id, fence, keep: true });
  expect((await next).fence).toBeGreaterThan(lastFence);
});

test('a watch hears each change, until its link is closed', async () => {
  const client = await socketForAll(service);
  const key = newKey();
  client.send([{ link: 1, key, op: 'watch' }]);
  expect(await client.next()).toMatchObject({ link: 1, status: 'ok', key, holders: [] });
  await post('acquire-for-me', { key, owner: 'ada', ttlMs: HOUR_MS });
  expect(await client.next()).toMatchObject({ link: 1, holders: [{ owner: 'ada' }] });
  client.send([
    { link: 1, key, op: 'close' },
    { link: 2, key, op: 'watch' },
  ]);
  await client.next();
  await post('force-release', { key });
  expect(await client.next()).toMatchObject({ link: 2, holders: [] });
  expect(await client.say('ping')).toBe('pong');
});

test("the token's prefix is checked for every message", async () => {
  const client = await socketForAll(await scoped('mine:'));
  const { id } = await post('acquire-for-me', { key: 'theirs', ttlMs: HOUR_MS });
  expect(await client.ask(1, 'mine:a', 'acquire-for-me')).toMatchObject({ status: 'locked' });
  for (const op of ['acquire-for-me', 'renew', 'release'])
    expect(await client.ask(1, 'theirs', op, { id })).toMatchObject({ link: 1, ref: 1, status: 'forbidden' });
  client.send([{ link: 2, key: 'theirs', op: 'watch' }]);
  expect(await client.take(2)).toMatchObject([
    { link: 2, status: 'forbidden' },
    { link: 2, status: 'closed' },
  ]);
  expect((await status('theirs')).holders).toHaveLength(1);
});

test('a wait and a watch end with the token', async () => {
  const key = newKey();
  await post('acquire-for-me', { key, ttlMs: HOUR_MS });
  const client = await socketForAll(await scoped('', Date.now() + 3000));
  client.send([
    { link: 1, key, op: 'watch' },
    { link: 2, key, op: 'acquire-for-me', ref: 1, ...long },
  ]);
  expect(await client.take(3)).toMatchObject([
    { status: 'ok' },
    { status: 'queued' },
    { link: 2, status: 'unauthorized' },
  ]);
  await untilWaiting(key, 0);
  await post('force-release', { key });
  expect(await client.take(2)).toMatchObject([
    { link: 1, status: 'unauthorized' },
    { link: 1, status: 'closed' },
  ]);
  expect(await client.ask(3, key, 'acquire-for-me')).toMatchObject({ status: 'unauthorized' });
});

test('a release that overtakes its acquire still stops it, on that key only, though the key was idle between', async () => {
  const client = await socketForAll(service);
  const [key, id] = [newKey(), newId()];
  await client.ask(1, key, 'release', { id });
  expect(await client.ask(1, key, 'acquire-for-me', { id })).toMatchObject({ status: 'not_held' });
  expect(await client.ask(1, newKey(), 'acquire-for-me', { id })).toMatchObject({ status: 'locked' });
});

test('bad frames and messages get invalid, and the socket stays', async () => {
  const client = await socketForAll(service);
  const invalid = (cause, fields = {}) => ({
    ...fields,
    status: 'invalid',
    message: expect.stringContaining(cause),
  });
  for (const frame of ['', '{}', '[]', JSON.stringify(Array(1025).fill(0)), Buffer.from('[{}]')])
    expect(await client.say(frame)).toEqual(invalid('array of 1 to 1024'));
  expect(await client.say('[null]')).toEqual(invalid('link'));
  for (const link of [undefined, 1.5, '1', 2 ** 53])
    expect(await client.ask(link, 'k', 'renew')).toEqual(invalid('link', { ref: 1 }));
  for (const key of [undefined, '', 5, 'k'.repeat(1025), '\ud800'])
    expect(await client.ask(1, key, 'renew')).toEqual(invalid('key must', { link: 1, ref: 1 }));
  for (const op of ['status', 'force-release', undefined])
    expect(await client.ask(1, 'k', op)).toEqual(invalid('op must', { link: 1, ref: 1 }));
  expect(await client.say('ping')).toBe('pong');
});

test("the server's frames keep to 1,024 messages and 1 MiB", async () => {
  const client = await socketForAll(service);
  const key = newKey();
  const { id } = await post('acquire-for-me', { key, ttlMs: HOUR_MS });
  const links = Array.from({ length: 3000 }, (_, link) => link);
  client.send(
    links.map((link) => ({
      link,
      key,
      op: link < 200 ? 'acquire-for-any' : 'acquire-for-me',
      ref: 1,
      ...long,
    })),
  );
  await client.take(3000);
  const value = '€'.repeat(10_000);
  await post('release', { key, id, done: true, value });
  expect((await client.take(200)).every((message) => message.value === value)).toBe(true);
  expect(Math.max(...client.frames.map(({ messages }) => messages))).toBeLessThanOrEqual(1024);
  expect(Math.max(...client.frames.map(({ bytes }) => bytes))).toBeLessThanOrEqual(2 ** 20);
});
