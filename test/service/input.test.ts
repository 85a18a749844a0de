import { expect, test } from 'vitest';
import { HOUR_MS, newId, newKey } from '../support/wire.ts';
import { refusal, served } from './served.ts';

const { post, send, raw, status } = await served();
const acquireRaw = (body, headers = {}, path = '/v1/acquire-for-me') =>
  raw(path, { method: 'POST', body, headers });

// Room for more holders, so that a bad acquire that slipped through would show.
const key = 'watched';
const id = newId();
const { fence } = await post('acquire-for-me', { key, id, shared: true, ttlMs: HOUR_MS });

test.for([
  ['acquire-for-me', {}, 'key'],
  ['acquire-for-me', { key: 42 }, 'key'],
  ['acquire-for-me', { key: '\ud800' }, 'key'],
  ['acquire-for-me', { key, shared: true, ttl: 500 }, '"ttl"'],
  ['acquire-for-me', { key, shared: true, op: 'force-release' }, '"op"'],
  ['acquire-for-me', { key, shared: true, constructor: 1 }, '"constructor"'],
  ['acquire-for-me', { key, shared: true, ttlMs: '10s' }, 'ttlMs'],
  ['acquire-for-me', { key, shared: true, ttlMs: '1,000' }, 'ttlMs'],
  ['acquire-for-me', { key, shared: true, waitMs: '' }, 'waitMs'],
  ['acquire-for-me', { key, shared: true, waitMs: true }, 'waitMs'],
  ['acquire-for-me', { key, shared: true, id: 'has spaces in the middle' }, 'id'],
  ['acquire-for-me', { key, shared: true, id: `${id}\n` }, 'id'],
  ['acquire-for-any', { key, shared: 'no' }, 'shared'],
  ['acquire-for-any', { key, shared: true, limit: 2 }, 'limit'],
  ['acquire-for-any', { key, shared: true, weight: 2 }, 'weight'],
  ['acquire-for-any', { key, limit: 2.5 }, 'limit'],
  ['acquire-for-any', { key, limit: 2, weight: 3 }, 'weight'],
  ['acquire-all', { keys: key }, 'keys'],
  ['acquire-all', { keys: [key, null], shared: true }, 'keys.1'],
  ['acquire-all', { keys: [key, { key: 'b', limt: 2 }], shared: true }, '"limt"'],
  ['acquire-all', { keys: [key, { key, limit: 2 }], shared: true }, 'twice'],
  ['acquire-all', { keys: [key], shared: true, id }, '"id"'],
  ['renew', { key }, 'id'],
  ['renew', { key, id, ttlMs: 0 }, 'ttlMs'],
  ['release', { id }, 'key'],
  ['release', { key, id, value: 1 }, 'done'],
  ['release', { key, id, done: 'yes' }, 'done'],
  ['release', { key, id, done: true, unused: true }, 'unused'],
  ['release', { key, id, leases: [{ key, id }] }, 'leases'],
  ['release', { leases: [{ key, id }, { key }] }, 'leases.1.id'],
  ['force-release', { key, fence: 'all' }, 'fence'],
  ['force-release', { key, fense: 1 }, '"fense"'],
])('%s refuses %j by naming %s, and changes nothing', async ([op, body, cause]) => {
  const reply = await send(op, body);
  expect(reply).toEqual(refusal(400, 'invalid', cause));
  expect(reply.message).not.toContain(id);
  expect(await status(key)).toMatchObject({ holders: [{ fence }], waiting: 0 });
});

test.for([
  ['nothing', '', 'JSON'],
  ['a form', 'key=a', 'JSON'],
  ['single quotes', "{'key':'a'}", 'double quotes'],
  ['a list', '[]', 'object'],
  ['null', 'null', 'object'],
  ['a prototype', '{"key":"a","__proto__":{}}', '__proto__'],
  ['Latin-1', Buffer.from('{"key":"é"}', 'latin1'), 'UTF-8'],
  ['UTF-16', Buffer.from('\ufeff{"key":"a"}', 'utf16le'), 'UTF-8'],
  ['60,000 levels', `${'['.repeat(60_000)}${']'.repeat(60_000)}`, 'object'],
])('a body of %s is invalid', async ([, body, cause]) => {
  expect(await acquireRaw(body)).toEqual(refusal(400, 'invalid', cause));
});

test.for([
  ['', 'key'],
  ['?key=', 'key'],
  ['?key=a&key=b', 'twice'],
  ['?key=%E9', 'UTF-8'],
  ['?key=100%', 'encodeURIComponent'],
  ['?key=a&token=b', '"token"'],
])('the query "%s" is invalid', async ([query, cause]) => {
  expect(await raw(`/v1/status${query}`)).toEqual(refusal(400, 'invalid', cause));
});

test.for([
  [
    "curl's content type",
    (json) => acquireRaw(json, { 'content-type': 'application/x-www-form-urlencoded' }),
  ],
  ['no content type', (json) => acquireRaw(Buffer.from(json))],
  ['a byte-order mark', (json) => acquireRaw(`\ufeff${json}`)],
  ['Windows line ends', (json) => acquireRaw(`${json.replace('{', '{\r\n')}\r\n`)],
  ['a trailing slash', (json) => acquireRaw(json, {}, '/v1/acquire-for-me/')],
])('a request with %s is accepted', async ([, request]) => {
  const key = `é${newKey()}`;
  expect(await request(JSON.stringify({ key }))).toMatchObject({ code: 200, key });
});

test.for([
  ['5000', 5000],
  [0.1 * 3 * 1000, 301],
  [99.5, 100],
  [null, 10_000],
])('a ttlMs of %j means %i', async ([ttlMs, meant]) => {
  expect(await post('acquire-for-me', { key: newKey(), ttlMs })).toMatchObject({ ttlMs: meant });
});

test('a fence in quotes, as a shell passes it, names its holder', async () => {
  const held = await post('acquire-for-me', { key: newKey(), limit: '2', ttlMs: HOUR_MS });
  expect(await post('force-release', { key: held.key, fence: `${held.fence}` })).toMatchObject({ count: 1 });
});
