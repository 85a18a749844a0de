import { expect, test } from 'vitest';
import { VERSION } from '../../src/protocol/version.ts';
import { HOUR_MS, newId, newKey } from '../support/wire.ts';
import { refusal, served } from './served.ts';

const { url, post, send, raw, status, untilWaiting, output } = await served();
const hold = (key, fields = {}) => post('acquire-for-me', { key, ttlMs: HOUR_MS, ...fields });
const number = expect.any(Number);

test('a grant is renewed and released by sending the reply back', async () => {
  const key = newKey();
  const { code, ...held } = await send('acquire-for-me', { key });
  const lease = { key, id: expect.stringMatching(/^[\w-]{16,64}$/), ttlMs: 10_000, validForMs: 10_000 };
  expect({ code, ...held }).toEqual({ code: 200, status: 'locked', fence: number, ...lease });
  expect(Number.isSafeInteger(held.fence)).toBe(true);

  const renewed = await post('renew', { ...held, ttlMs: 20_000 });
  expect(renewed).toEqual({ ...held, status: 'renewed', ttlMs: 20_000, validForMs: 20_000 });
  expect(await post('renew', { key, id: held.id })).toEqual(renewed);
  expect(await send('release', renewed)).toEqual({ code: 200, status: 'released' });
  expect(await send('release', renewed)).toEqual(refusal(410, 'not_held'));
  expect(await send('renew', renewed)).toEqual(refusal(410, 'not_held'));
  expect((await hold(key)).fence).toBeGreaterThan(held.fence);
});

test('a busy key answers timeout or queue_full, and says who holds it', async () => {
  const { key } = await hold(newKey(), { owner: 'web-3:812' });
  expect(await send('acquire-for-me', { key, waitMs: 0 })).toEqual(refusal(409, 'timeout', 'web-3:812'));
  expect(await send('acquire-for-any', { key, waitMs: 50 })).toEqual(refusal(409, 'timeout', 'waitMs'));
  expect(await send('acquire-for-me', { key, waitMs: 0, maxQueue: 0 })).toEqual(
    refusal(429, 'queue_full', 'maxQueue'),
  );
});

test("the holder's expiry grants the waiter with no other message, and the late holder is told why", async () => {
  const held = await hold(newKey(), { ttlMs: 200 });
  const next = await post('acquire-for-any', { key: held.key, ttlMs: HOUR_MS });
  expect(next).toMatchObject({ status: 'locked', validForMs: HOUR_MS });
  expect(await send('release', held)).toEqual({ ...refusal(410, 'not_held'), reason: 'expired' });
  expect((await status(held.key)).holders).toMatchObject([{ fence: next.fence }]);
});

test.for([{ value: { html: '<p>é</p>' } }, { value: false }, {}])(
  'a release with done and %j answers the for-any waiter and admits the other',
  async (result) => {
    const held = await hold(newKey());
    const { key } = held;
    const waits = [send('acquire-for-any', { key }), send('acquire-for-me', { key })];
    await untilWaiting(key, 2);
    await post('release', { ...held, done: true, ...result });
    expect(await waits[0]).toEqual({ code: 200, status: 'done', key, ...result });
    expect(await waits[1]).toMatchObject({ status: 'locked' });
  },
);

test('an acquire that is sent again takes over its wait, and a release ends the wait', async () => {
  const { key } = await hold(newKey());
  const waiter = { key, id: newId() };
  const first = send('acquire-for-me', waiter);
  await untilWaiting(key, 1);
  const second = send('acquire-for-me', waiter);
  expect(await first).toEqual(refusal(409, 'timeout'));
  expect(await post('release', waiter)).toEqual({ status: 'released' });
  expect(await second).toEqual(refusal(410, 'not_held'));
  expect(await send('acquire-for-me', waiter)).toEqual(refusal(410, 'not_held', 'new id'));
});

test('force-release frees the holder of one fence, or all of them', async () => {
  const key = newKey();
  const take = () => hold(key, { limit: 3, minHoldMs: HOUR_MS });
  const [a, b, c] = [await take(), await take(), await take()];
  expect(await post('force-release', { key, fence: c.fence + 1 })).toEqual({ status: 'released', count: 0 });
  expect(await post('force-release', { key, fence: b.fence })).toEqual({ status: 'released', count: 1 });
  expect(await send('renew', b)).toEqual({ ...refusal(410, 'not_held'), reason: 'forced' });
  expect(await post('renew', a)).toMatchObject({ status: 'renewed' });
  expect(await post('force-release', { key })).toEqual({ status: 'released', count: 2 });
  expect((await status(key)).holders).toEqual([]);
});

test('status shows holders and waiters, and neither it nor the log shows an id', async () => {
  const [key, id] = [newKey(), newId()];
  const held = await hold(key, { owner: 'ann', limit: 3, weight: 2 });
  const reader = await hold(key, { shared: true });
  const wait = post('acquire-for-any', { key, id, owner: 'bob', limit: 2, weight: 2 });
  await untilWaiting(key, 1);
  const times = { heldMs: number, expiresInMs: number };
  expect(await status(key)).toEqual({
    status: 'ok',
    key,
    holders: [
      { owner: 'ann', fence: held.fence, weight: 2, limit: 3, ...times },
      { owner: null, fence: reader.fence, weight: 1, limit: null, ...times },
    ],
    waiting: 1,
    waiters: [{ owner: 'bob', mode: 'any', weight: 2, limit: 2, waitedMs: number }],
  });
  await post('force-release', { key });
  await wait;
  for (const secret of [id, held.id]) expect(output()).not.toContain(secret);
});

test('keys that differ in any byte are unrelated, in a body and in a query', async () => {
  const keys = [
    'a',
    'A',
    'a/',
    'a/b',
    'a ',
    'a+',
    'a%20',
    'a\0',
    '\ufeffa',
    'é',
    'e\u0301',
    '..',
    'a&key=b',
    '🔒',
  ];
  for (const key of keys) {
    const { fence } = await hold(key, { waitMs: 0 });
    expect(await status(key)).toMatchObject({ key, holders: [{ fence }] });
  }
});

test('/healthz needs no token, and no reply may be cached', async () => {
  const response = await fetch(`${url}/healthz`);
  expect([response.status, await response.json()]).toEqual([200, { status: 'ok', version: VERSION }]);
  expect(response.headers.get('cache-control')).toBe('no-store');
});

test.for(['/v1/acquire', '/v2/status', '/v1/status/a', '/v1/acquire-for-me'])(
  'GET %s is not_found, in JSON',
  async (path) => {
    expect(await raw(path)).toEqual(refusal(404, 'not_found', path));
  },
);
