// `idempotent` and `throttle`, on real servers and against the real service.
import { randomBytes, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { request } from 'node:http';
import { pipeline } from 'node:stream/promises';
import { getRequestListener } from '@hono/node-server';
import compression from 'compression';
import express from 'express';
import express4 from 'express4';
import { describe, expect, test } from 'vitest';
import * as forExpress from '../../sdk/express.ts';
import * as forHono from '../../sdk/hono.ts';
import { createLocks } from '../../sdk/index.ts';
import { testBackend } from '../../sdk/testing.ts';
import { expressRepeatApp, honoRepeatApp } from './repeat-apps.ts';
import { startServers } from './servers.ts';
import { createStage } from './stage.ts';

const { locks, listen, workerUrl } = await startServers('test/middleware/repeat-worker.ts');
const inNode = {
  'Express 5': (locks) => listen(expressRepeatApp(express, forExpress, locks, createStage(), pipeline)),
  'Express 4': (locks) => listen(expressRepeatApp(express4, forExpress, locks, createStage(), pipeline)),
  'Hono on Node': (locks) => listen(getRequestListener(honoRepeatApp(forHono, locks, createStage()).fetch)),
};
const urls = { 'Hono in workerd': workerUrl };
for (const [name, start] of Object.entries(inNode)) urls[name] = await start(locks);

/** A caller with an Idempotency-Key of its own. */
function callerOf(url) {
  const key = randomUUID();
  const own = { user: 'ann', 'idempotency-key': key };
  const at = (route) => `${url}/${route}${route.includes('?') ? '&' : '?'}key=${key}`;
  const get = (route) => fetch(at(route));
  const inspect = () => locks.inspect(`idempotency:ann:${key}`);
  return {
    key,
    get,
    inspect,
    notes: async () => (await get('notes')).json(),
    post: (route, { headers, ...init } = {}) =>
      fetch(at(route), { method: 'POST', headers: { ...own, ...headers }, ...init }),
    postWithoutKey: (route) => fetch(at(route), { method: 'POST' }),
    dial: (route, method = 'POST') =>
      request(at(route), { method, headers: own, agent: false })
        .on('error', () => {})
        .end(),
    untilFree: () => expect.poll(async () => (await inspect()).holders).toEqual([]),
  };
}

const summary = async (pending) => {
  const response = await pending;
  return [response.status, await response.text(), response.headers.get('idempotent-replayed')];
};
const status = async (pending) => (await summary(pending))[0];
const hangUp = (call) => call.socket.resetAndDestroy();

describe.for(Object.keys(urls))('%s', (name) => {
  const newCaller = () => callerOf(urls[name]);

  test('a repeat gets the status, the body and the safe headers, and the handler runs once', async () => {
    const { post, notes, key } = newCaller();
    const first = await post('order');
    const repeat = await post('order', { headers: { 'idempotency-key': `"${key}"` } });
    const names = ['content-type', 'location', 'x-kept', 'set-cookie', 'x-token', 'idempotent-replayed'];
    const [type, ...rest] = names.map((each) => first.headers.get(each));
    expect(rest).toEqual(['/orders/1', 'yes', 'session=ann', 'secret', null]);
    expect(names.map((each) => repeat.headers.get(each))).toEqual([
      type,
      '/orders/1',
      'yes',
      null,
      null,
      'true',
    ]);
    expect([repeat.status, await repeat.text(), await notes()]).toEqual([201, await first.text(), [1]]);
  });

  test('callers never share a key, however they spell it', async () => {
    const { post, notes, key } = newCaller();
    const pairs = [
      ['a', `b:${key}`],
      ['a:b', key],
      ['a%3Ab', key],
      ['c', key],
    ];
    for (const [user, sent] of pairs) await post('order', { headers: { user, 'idempotency-key': sent } });
    expect(await notes()).toEqual([1, 1, 1, 1]);
    expect(await summary(post('order', { headers: { user: '' } }))).toEqual([
      400,
      expect.stringContaining('caller()'),
      null,
    ]);
  });

  test('another method, path, query or body gets 422', async () => {
    const { post, notes } = newCaller();
    await post('order', { body: 'one' });
    for (const [route, init] of [
      ['order', { method: 'PATCH' }],
      ['echo'],
      ['order?x=1'],
      ['order', { body: 'two' }],
    ]) {
      const response = await post(route, { body: 'one', ...init });
      expect([response.status, response.headers.get('content-type')]).toEqual([
        422,
        'application/problem+json',
      ]);
    }
    expect(await notes()).toEqual([1]);
  });

  test('no header passes through unless it is required, and a malformed one gets 400', async () => {
    const { post, postWithoutKey, notes } = newCaller();
    for (const route of ['order', 'order']) expect(await status(postWithoutKey(route))).toBe(201);
    expect(await status(postWithoutKey('required'))).toBe(400);
    for (const sent of ['', '""', '"open', 'a, b', '"a", "b"', 'é', 'x'.repeat(256)])
      expect(await status(post('order', { headers: { 'idempotency-key': sent } })), sent).toBe(400);
    expect(await notes()).toEqual(['plain', 'plain']);
    await post('required');
    expect(await summary(post('required'))).toEqual([204, '', 'true']);
  });

  test.for([0, 1, 23_000])('%i bytes reach the handler, and are replayed as they were', async (size) => {
    const { post, notes } = newCaller();
    const body = randomBytes(size);
    // The first is sent in chunks, with no length.
    for (const init of [{ body: new Blob([body]).stream(), duplex: 'half' }, { body }])
      expect(Buffer.from(await (await post('echo', init)).arrayBuffer()).equals(body)).toBe(true);
    expect(await notes()).toEqual([1]);
  });

  test('a response too large to keep reaches its caller, and a repeat gets 410 with no second run', async () => {
    const { post, notes, untilFree } = newCaller();
    const body = randomBytes(400_000);
    expect(Buffer.from(await (await post('echo', { body })).arrayBuffer()).equals(body)).toBe(true);
    await untilFree();
    const repeat = await post('echo', { body });
    expect([repeat.status, repeat.headers.get('location'), await notes()]).toEqual([410, '/orders/1', [1]]);
  });

  test('a body over maxBodyBytes gets 413', async () => {
    const { post, notes } = newCaller();
    const init = { body: randomBytes(500_001) };
    expect([await status(post('echo', init)), await notes()]).toEqual([413, []]);
  });

  test('a body that was parsed before is compared too', async () => {
    const { post } = newCaller();
    const send = (body) => summary(post('parsed', { body, headers: { 'content-type': 'application/json' } }));
    expect(await send('{"a":1}')).toEqual([200, '{"a":1}', null]);
    expect(await send('{"a":1}')).toEqual([200, '{"a":1}', 'true']);
    expect((await send('{"a":2}'))[0]).toBe(422);
  });

  test('a form is the same request under a new boundary, and not with another file', async () => {
    const { post } = newCaller();
    const upload = (byte) => {
      const body = new FormData();
      body.set('file', new Blob([new Uint8Array([byte])]));
      return status(post('order', { body }));
    };
    expect([await upload(0x81), await upload(0x81), await upload(0x8d)]).toEqual([201, 201, 422]);
  });

  test.for([
    [500, 200],
    [429, 200],
    [402, 402],
  ])('after a %i, a retry gets %i', async ([first, second]) => {
    const { post, notes } = newCaller();
    const route = `status?status=${first}`;
    expect([await status(post(route)), await status(post(route))]).toEqual([first, second]);
    expect(await notes()).toEqual(first === second ? [1] : [1, 2]);
  });

  test('a throw is not stored, even if the error handler answers it with 400', async () => {
    const { post, notes } = newCaller();
    expect(await summary(post('throw'))).toEqual([400, 'It failed.', null]);
    expect([await summary(post('throw')), await notes()]).toEqual([
      [200, 'ok', null],
      [1, 2],
    ]);
  });

  test('a concurrent repeat gets 409, and a lost lease does not spoil the first response', async () => {
    const { post, get, notes, key } = newCaller();
    const first = post('slow');
    await expect.poll(notes).toEqual([1]);
    expect(await status(post('slow'))).toBe(409);
    await locks.forceRelease(`idempotency:ann:${key}`);
    await get('open');
    expect(await summary(first)).toEqual([200, 'slow', null]);
  });

  test('with waitMs, a concurrent repeat gets the response', async () => {
    const { post, get, notes, inspect } = newCaller();
    const both = [post('patient'), post('patient')].map(summary);
    await expect.poll(async () => (await inspect()).waiting).toBe(1);
    await get('open');
    expect((await Promise.all(both)).sort()).toEqual([
      [200, 'slow', null],
      [200, 'slow', 'true'],
    ]);
    expect(await notes()).toEqual([1]);
  });

  test('a caller who hangs up gets the response on its retry', async () => {
    const { post, get, dial, notes, untilFree } = newCaller();
    const call = dial('slow');
    await expect.poll(notes).toEqual([1]);
    hangUp(call);
    await expect.poll(notes).toEqual([1, 'hung up']);
    await get('open');
    await untilFree();
    expect(await summary(post('slow'))).toEqual([200, 'slow', 'true']);
  });

  test('a stream flows at once, and is stored before it ends', async () => {
    const { post, get } = newCaller();
    const first = await post('stream');
    expect(await status(post('stream'))).toBe(409);
    await get('open');
    expect(await first.text()).toBe('first last');
    expect(await summary(post('stream'))).toEqual([200, 'first last', 'true']);
  });

  test('a stream that stops at a hang-up is neither replayed in part nor run again', async () => {
    const { post, get, dial, notes, untilFree } = newCaller();
    const call = dial('stream');
    await once(call, 'response');
    hangUp(call);
    await expect.poll(notes).toEqual([1, 'hung up']);
    await get('open');
    await untilFree();
    expect([await status(post('stream')), await notes()]).toEqual([410, [1, 'hung up']]);
  });

  test('a stream that never ends after a hang-up counts as run', async () => {
    const { post, get, dial, untilFree } = newCaller();
    const call = dial('stuck');
    await once(call, 'response');
    hangUp(call);
    await untilFree();
    expect(await status(post('stuck'))).toBe(410);
    await get('open');
  });

  test('a stream whose source fails is not stored', async () => {
    const { post, get, untilFree } = newCaller();
    const first = await post('broken');
    await get('open');
    await first.text().catch(() => {});
    await untilFree();
    expect(await summary(post('broken'))).toEqual([200, 'ok', null]);
  });

  test('throttle answers 429 with the seconds to wait, and lets a null key through', async () => {
    const { get } = newCaller();
    const responses = await Promise.all(['limited', 'limited', 'limited'].map(get));
    expect(responses.map((each) => each.status).sort()).toEqual([200, 200, 429]);
    const seconds = responses.find((each) => !each.ok).headers.get('retry-after');
    expect(seconds).toMatch(/^[56]\d\d$/);
    expect(await (await get('unlimited')).json()).toBe(false);
  });

  test("throttle takes a request's cost, which the handler can settle", async () => {
    const { get } = newCaller();
    const ask = () => status(get('costly'));
    expect([await ask(), await ask(), await ask()]).toEqual([200, 200, 429]);
  });

  test('a throttled request that hangs up leaves the queue', async () => {
    const { get, dial, key } = newCaller();
    const waiting = async () => (await locks.inspect(key)).waiting;
    await get('queued');
    const call = dial('queued', 'GET');
    await expect.poll(waiting).toBe(1);
    hangUp(call);
    await expect.poll(waiting).toBe(0);
  });
});

test.for(Object.keys(inNode))('in an outage, %s runs nothing new, and sends what has run', async (name) => {
  const backend = testBackend();
  const url = await inNode[name](createLocks({ backend }));
  const [early, late] = [callerOf(url), callerOf(url)];
  const running = early.dial('brief');
  await expect.poll(early.notes).toEqual([1]);
  backend.setReachable(false);
  expect([await status(late.post('order')), await status(late.get('limited'))]).toEqual([503, 503]);
  expect(await late.notes()).toEqual([]);
  const answered = once(running, 'response');
  await early.get('open');
  expect((await answered)[0].statusCode).toBe(200);
});

describe('with other Express middleware', () => {
  const guard = (handler) => forExpress.idempotent(locks, { caller: () => 'ann' }, handler);
  const json = { body: '{"a":1}', headers: { 'content-type': 'application/json' } };

  test('a response is stored as it was before compression', async () => {
    const text = 'word '.repeat(1000);
    const { post } = callerOf(
      await listen(
        express().use(
          compression(),
          guard((_, res) => res.send(text)),
        ),
      ),
    );
    expect((await post('')).headers.get('content-encoding')).toBe('gzip');
    expect(await summary(post('', { headers: { 'accept-encoding': 'identity' } }))).toEqual([
      200,
      text,
      'true',
    ]);
  });

  test('a parser and a lock work inside the handler', async () => {
    const locked = forExpress.lock(locks, { key: () => 'inner' }, (req, res) => res.json(req.body));
    const { post } = callerOf(
      await listen(express().use(guard(express.Router().use(express.json(), locked)))),
    );
    for (const mark of [null, 'true']) expect(await summary(post('', json))).toEqual([200, json.body, mark]);
  });

  test.for([express, express4])('a body that earlier middleware has taken away is an error', async (each) => {
    const app = each()
      .use(
        each.json(),
        (req, _, next) => req.resume().on('end', next),
        guard((_, res) => res.send('ran')),
      )
      .use((error, _req, res, _next) => res.status(500).send(error.code));
    expect(await summary(callerOf(await listen(app)).post('', { body: 'text' }))).toEqual([
      500,
      'invalid',
      null,
    ]);
  });

  test('a file for a caller who has gone counts as run', async () => {
    let runs = 0;
    const handler = (_, res) => {
      runs++;
      res.on('close', () => res.sendFile(import.meta.filename, { dotfiles: 'allow' }));
    };
    const guarded = forExpress.idempotent(locks, { caller: () => 'ann', afterHangUpMs: 0 }, handler);
    const { post, dial, untilFree } = callerOf(await listen(express().use(guarded)));
    const call = dial('');
    await expect.poll(() => runs).toBe(1);
    hangUp(call);
    await untilFree();
    expect([await status(post('')), runs]).toEqual([410, 1]);
  });
});

test.for([forExpress, forHono])(
  'bad options fail when the application starts',
  ({ idempotent, throttle }) => {
    const caller = () => 'ann';
    expect(() => idempotent(locks, {}, caller)).toThrow('caller is required');
    expect(() => idempotent(locks, { caller })).toThrow('handler must be a function');
    expect(() => idempotent(locks, { caller, headers: ['Set-Cookie'] }, caller)).toThrow(
      'other than Set-Cookie',
    );
    expect(() => throttle(locks, { key: caller, rate: 1 })).toThrow('perMs is required');
    expect(() => throttle(locks, { key: caller, rate: 1, perMs: 1000, cost: 2 })).toThrow('at most rate');
  },
);
