// `once`, `throttle` and caps, as a client with no SDK meets them.
import { describe, expect, onTestFinished, test } from 'vitest';
import { sign } from '../access/sign.ts';
import { serve } from '../support/serve.ts';
import { HOUR_MS, newId, newKey, routes } from '../support/wire.ts';
import { refusal, served, wireTo } from './served.ts';

const { url, token, post, send, status, open, untilWaiting, output } = await served();
const ONE_AN_HOUR = { rate: 1, perMs: HOUR_MS };

describe('once', () => {
  test('a success reaches waiters over HTTP and on a socket, and later callers, until it is forgotten', async () => {
    const key = newKey();
    const work = { fingerprint: 'a', ttlMs: HOUR_MS };
    await post('release', await post('acquire-once', { key, ...work }));
    const second = await post('acquire-once', { key, ...work });
    expect(second).toMatchObject({ status: 'locked', attempt: 2 });
    const socket = await open(key);
    expect(await socket.ask('acquire-once', work)).toMatchObject({ status: 'queued' });
    const overHttp = post('acquire-once', { key, ...work });
    await untilWaiting(key, 2);

    const success = { ...second, done: true, value: { receipt: 7 } };
    expect(await post('release', success)).toEqual({ status: 'released' });
    expect(await post('release', success)).toEqual({ status: 'released' });
    const done = { status: 'done', key, value: { receipt: 7 } };
    expect(await socket.next()).toEqual({ ref: 1, ...done });
    expect(await overHttp).toEqual(done);
    expect(await post('acquire-once', { key, ...work })).toEqual(done);
    expect(await send('acquire-once', { key, fingerprint: 'b' })).toEqual(refusal(422, 'mismatch'));
    expect((await status(key)).once).toMatchObject({ attempts: 2, succeededAgoMs: expect.any(Number) });

    expect(await post('forget', { key })).toEqual({ status: 'forgotten', count: 1 });
    expect(await socket.ask('acquire-once', work)).toMatchObject({ status: 'locked', attempt: 1 });
  });
});

describe('throttle', () => {
  test('a timeout has Retry-After, and settling a spend lets a waiter in', async () => {
    const key = newKey();
    const spent = await post('throttle', { key, ...ONE_AN_HOUR });
    const response = await fetch(`${url}/v1/throttle`, {
      method: 'POST',
      headers: { authorization: `Bearer ${token}` },
      body: JSON.stringify({ key, ...ONE_AN_HOUR, waitMs: 0 }),
    });
    const { retryAfterMs } = await response.json();
    expect(retryAfterMs).toBeGreaterThan(HOUR_MS / 2);
    expect([response.status, response.headers.get('retry-after')]).toEqual([
      409,
      `${Math.ceil(retryAfterMs / 1000)}`,
    ]);

    const socket = await open(key);
    expect(await socket.ask('throttle', { ...ONE_AN_HOUR, waitMs: HOUR_MS })).toMatchObject({
      status: 'queued',
    });
    expect(await post('settle', { ...spent, actual: 0 })).toEqual({ status: 'settled' });
    expect(await socket.next()).toMatchObject({ ref: 1, status: 'spent', key, cost: 1 });
    expect(await send('throttle', { key, ...ONE_AN_HOUR, cost: 2 })).toEqual(refusal(400, 'invalid', 'cost'));
  });

  test('time alone serves the waiters, a period apart', async () => {
    const key = newKey();
    const ask = () => post('throttle', { key, rate: 1, perMs: 100, waitMs: 120_000 });
    const times = (await Promise.all([ask(), ask(), ask(), ask()])).map(({ atMs }) => atMs).sort();
    for (const at of [1, 2, 3]) expect(times[at] - times[at - 1]).toBeGreaterThanOrEqual(100);
  });

  test('a waiter whose socket closes leaves the queue, and spends nothing', async () => {
    const key = newKey();
    await post('throttle', { key, ...ONE_AN_HOUR });
    const socket = await open(key);
    await socket.ask('throttle', { ...ONE_AN_HOUR, waitMs: HOUR_MS });
    await socket.close();
    await untilWaiting(key, 0);
    expect((await status(key)).rate.spent).toBe(1);
  });
});

describe('a cap', () => {
  test('of 0 pauses the key and gives its reason, and lifting it lets the waiter in', async () => {
    const key = newKey();
    expect(await post('set-limit', { key, limit: 0, reason: 'incident 7' })).toMatchObject({
      key,
      cap: { limit: 0, expiresInMs: null, reason: 'incident 7' },
    });
    expect(await send('acquire-for-me', { key, waitMs: 0 })).toEqual({
      ...refusal(409, 'timeout', 'incident 7'),
      note: expect.stringContaining('incident 7'),
    });
    const waiter = post('acquire-for-me', { key });
    await untilWaiting(key, 1);
    expect(await post('set-limit', { key, limit: null })).not.toHaveProperty('cap');
    expect(await waiter).toMatchObject({ status: 'locked' });
  });

  test('that ends by itself lets the waiter in', async () => {
    const key = newKey();
    await post('set-limit', { key, limit: 0, forMs: 300 });
    expect(await post('acquire-for-me', { key, waitMs: 120_000 })).toMatchObject({ status: 'locked' });
  });

  test('recalls a keeper', async () => {
    const key = newKey();
    const keeper = await open(key);
    const { id } = await keeper.ask('acquire-for-me', { keepMs: 1000, ttlMs: HOUR_MS });
    const capped = post('set-limit', { key, limit: 0 });
    expect(await keeper.next()).toEqual({ status: 'recall', id, stop: true });
    expect(await capped).toMatchObject({ cap: { limit: 0 } });
  });
});

test.for([
  ['acquire-once', { ttlMs: HOUR_MS }],
  ['throttle', ONE_AN_HOUR],
])('a wait of %s ends with its token, over HTTP and on a socket', async ([op, terms]) => {
  const key = newKey();
  await post(op, { key, ...terms });
  const brief = sign({ prefix: '', exp: Date.now() / 1000 + 2 }, token);
  const socket = await open(key, [], { authorization: `Bearer ${brief}` });
  const overHttp = routes(url, brief).post(op, { key, ...terms, waitMs: 120_000 });
  const first = await socket.ask(op, { ...terms, waitMs: HOUR_MS });
  const last = first.status === 'queued' ? await socket.next() : first;
  expect([last.status, (await overHttp).status]).toEqual(['unauthorized', 'unauthorized']);
});

test("an operator's requests need admin, and are logged with the subject and the reason", async () => {
  const key = newKey();
  const bodies = { 'force-release': {}, 'set-limit': { limit: 2, forMs: 5000 }, forget: {} };
  for (const [op, body] of Object.entries(bodies)) {
    const as = (claims) =>
      routes(url, sign({ prefix: '', ...claims }, token)).send(op, { key, reason: 'why\n', ...body });
    expect(await as({})).toEqual(refusal(403, 'forbidden', '--admin'));
    expect(await as({ admin: true, sub: 'ann' })).toMatchObject({ code: 200 });
  }
  const lines = () =>
    output()
      .split('\n')
      .slice(0, -1)
      .filter((line) => line.includes(key))
      .map((line) => JSON.parse(line));
  await expect
    .poll(lines)
    .toMatchObject(
      Object.entries(bodies).map(([event, body]) => ({ event, subject: 'ann', reason: 'why\n', ...body })),
    );
});

test('an outcome, an attempt, a cap and a spend outlive a killed service', async () => {
  const first = await serve();
  onTestFinished(() => first.stop());
  const api = wireTo(first);
  await api.post('release', { ...(await api.post('acquire-once', { key: 'done' })), done: true, value: 7 });
  const id = newId();
  await api.post('acquire-once', { key: 'running', id, ttlMs: HOUR_MS });
  await api.post('set-limit', { key: 'paused', limit: 0 });
  await api.post('throttle', { key: 'spent', ...ONE_AN_HOUR });
  await first.kill();

  const second = await serve({ token: first.token, dataDir: first.dataDir });
  onTestFinished(() => second.stop());
  const { post } = wireTo(second);
  expect(await post('acquire-once', { key: 'done' })).toMatchObject({ status: 'done', value: 7 });
  await post('release', { key: 'running', id });
  expect(await post('acquire-once', { key: 'running' })).toMatchObject({ attempt: 2 });
  expect(await post('acquire-for-me', { key: 'paused', waitMs: 0 })).toMatchObject({ status: 'timeout' });
  expect(await post('throttle', { key: 'spent', ...ONE_AN_HOUR, waitMs: 0 })).toMatchObject({
    status: 'timeout',
  });
});
