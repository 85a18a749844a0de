import { once } from 'node:events';
import { request } from 'node:http';
import { json } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { HOUR_MS, newId, newKey } from '../support/wire.ts';
import { refusal, served } from './served.ts';

const { url, token, post, send, raw, open, status } = await served();
const DAY_MS = 86_400_000;
const KIB = 1024;
const times = (length, make) => Array.from({ length }, make);
/** Half as many characters as bytes. */
const bytes = (count) => 'é'.repeat(count >> 1) + 'x'.repeat(count & 1);
const nested = (levels) => JSON.parse('['.repeat(levels) + ']'.repeat(levels));

const acquire = (fields) => send('acquire-for-me', { key: newKey(), ...fields });
const acquireAll = (fields) => send('acquire-all', { keys: [newKey()], ...fields });
async function complete(fields) {
  const held = await post('acquire-for-me', { key: newKey(), ttlMs: HOUR_MS });
  return send('release', { ...held, done: true, ...fields });
}
async function releaseMany({ leases }) {
  const take = () => post('acquire-for-me', { key: newKey(), ttlMs: HOUR_MS });
  const held = await Promise.all(times(leases, take));
  return send('release', { leases: held.map(({ key, id }) => ({ key, id })) });
}
const overSocket = async (fields) => (await open(newKey())).ask('acquire-for-me', fields);

test.for([
  ['key', 'of 1 byte', acquire, 'k', ''],
  ['key', 'of 1,024 bytes', acquire, bytes(KIB), bytes(KIB + 1)],
  ['limit', 'of 1', acquire, 1, 0],
  ['limit', 'of 1,000', acquire, 1000, 1001],
  ['weight', 'of 1', acquire, 1, 0],
  ['weight', 'of limit', (fields) => acquire({ limit: 7, ...fields }), 7, 8],
  ['waitMs', 'of 0', acquire, 0, -1],
  ['waitMs', 'of 120,000 over HTTP', acquire, 120_000, 120_001],
  ['waitMs', 'of 24 h over a socket', overSocket, DAY_MS, DAY_MS + 1],
  ['ttlMs', 'of 100', acquire, 100, 99],
  ['ttlMs', 'of 24 h', acquire, DAY_MS, DAY_MS + 1],
  ['ttlMs', 'of 5,000 in acquire-all', acquireAll, 5000, 4999],
  ['graceMs', 'of 0', acquire, 0, -1],
  ['graceMs', 'of 24 h', acquire, DAY_MS, DAY_MS + 1],
  ['minHoldMs', 'of 0', acquire, 0, -1],
  ['minHoldMs', 'of 24 h', acquire, DAY_MS, DAY_MS + 1],
  ['maxQueue', 'of 0', acquire, 0, -1],
  ['maxQueue', 'of 10,000', acquire, 10_000, 10_001],
  ['id', 'of 16 characters', acquire, 'i'.repeat(16), 'i'.repeat(15)],
  ['id', 'of 64 characters', acquire, 'i'.repeat(64), 'i'.repeat(65)],
  ['owner', 'of 128 bytes', acquire, bytes(128), bytes(129)],
  ['ref', 'of 64 bytes', overSocket, bytes(64), bytes(65)],
  ['value', 'of 32 KiB', complete, bytes(32 * KIB - 2), bytes(32 * KIB - 1)],
  ['value', 'of 64 levels', complete, nested(64), nested(65)],
  ['keys', 'of 1', acquireAll, [newKey()], []],
  ['keys', 'of 16', acquireAll, times(16, newKey), times(17, newKey)],
  ['leases', 'of 64', releaseMany, 64, 65],
])('%s %s is accepted, and one past it is refused by name', async ([field, , call, at, past]) => {
  expect((await call({ [field]: at })).status).toMatch(/^(locked|released)$/);
  expect(await call({ [field]: past })).toMatchObject({
    status: 'invalid',
    message: expect.stringMatching(new RegExp(`^${field} `)),
  });
});

test('a body or a frame may be 128 KiB and no more', async () => {
  const body = (size) => JSON.stringify({ key: newKey() }).padEnd(size);
  const call = (size) => raw('/v1/acquire-for-me', { method: 'POST', body: body(size) });
  expect(await call(128 * KIB)).toMatchObject({ status: 'locked' });
  expect(await call(128 * KIB + 1)).toEqual(refusal(413, 'too_large', '131072'));

  const client = await open(newKey());
  const frame = JSON.stringify({ op: 'acquire-for-me', ref: 1 });
  expect(await client.say(frame.padEnd(128 * KIB + 1))).toMatchObject({ status: 'invalid' });
  expect(await client.say(frame.padEnd(128 * KIB))).toMatchObject({ status: 'locked' });
});

test.for([
  ['a declared length', { 'content-length': 100 * KIB * KIB }, 1],
  ['chunks', {}, 160 * KIB],
])('a body that is too large by %s is refused before its end is sent', async ([, length, sent]) => {
  const headers = { authorization: `Bearer ${token}`, ...length };
  const upload = request(`${url}/v1/acquire-for-me`, { method: 'POST', headers, agent: false });
  upload.write(' '.repeat(sent));
  const [response] = await once(upload, 'response');
  expect({ code: response.statusCode, ...(await json(response)) }).toEqual(refusal(413, 'too_large'));
  upload.destroy();
});

test('a socket carries 16 waits at a time, each as large as can be, and refuses the 17th', async () => {
  // One wide character makes V8 store a whole string at two bytes a character.
  const widest = (count, stem) => `€${stem}`.padEnd(count - 2, 'x');
  const key = widest(KIB, newKey());
  await post('acquire-for-me', { key, ttlMs: HOUR_MS });
  const client = await open(key);
  const terms = { owner: widest(128, ''), ttlMs: DAY_MS, waitMs: DAY_MS, graceMs: DAY_MS, minHoldMs: DAY_MS };
  const ids = times(17, () => newId().padEnd(64, 'x'));
  const statuses = [];
  for (const id of ids)
    statuses.push(
      (await client.ask('acquire-for-me', { id, ref: widest(64, id.slice(0, 8)), ...terms })).status,
    );
  expect(statuses).toEqual([...times(16, () => 'queued'), 'invalid']);
  await post('release', { key, id: ids[0] });
  expect(await client.next()).toMatchObject({ status: 'not_held' });
  expect(await client.ask('acquire-for-me')).toMatchObject({ status: 'queued', position: 16 });
});

/** Sends 1,000 acquires, ten to a socket, and gives the sockets and the statuses that came back. */
async function thousand(key, op, terms) {
  const sockets = await Promise.all(times(100, () => open(key)));
  const asks = sockets.flatMap((client) => times(10, () => client.ask(op, terms)));
  return { sockets, statuses: new Set((await Promise.all(asks)).map((reply) => reply.status)) };
}

test('a key has 1,000 holders, and the next one waits', async () => {
  const key = newKey();
  const terms = { shared: true, ttlMs: HOUR_MS };
  expect((await thousand(key, 'acquire-for-me', terms)).statuses).toEqual(new Set(['locked']));
  const late = await open(key);
  expect(await late.ask('acquire-for-me', terms)).toMatchObject({ status: 'queued', position: 1 });
  await post('force-release', { key, fence: (await status(key)).holders[0].fence });
  expect(await late.next()).toMatchObject({ status: 'locked' });
});

test('1,000 for-any waiters all get the largest value, and one more gets queue_full', async () => {
  const held = await post('acquire-for-me', { key: newKey(), ttlMs: HOUR_MS });
  const { key } = held;
  const { sockets, statuses } = await thousand(key, 'acquire-for-any', { waitMs: HOUR_MS });
  expect(statuses).toEqual(new Set(['queued']));
  expect(await send('acquire-for-any', { key })).toEqual(refusal(429, 'queue_full', 'for-any'));
  expect(await (await open(key)).ask('acquire-for-me')).toMatchObject({ position: 1001 });
  expect(await status(key)).toMatchObject({ waiting: 1001, waiters: times(100, () => ({ mode: 'any' })) });

  const value = 'v'.repeat(32 * KIB - 2);
  await post('release', { ...held, done: true, value });
  const replies = await Promise.all(sockets.flatMap((client) => times(10, client.next)));
  expect(replies.filter((reply) => reply.value === value)).toHaveLength(1000);
});
