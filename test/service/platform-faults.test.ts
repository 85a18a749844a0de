import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { systemClock } from '../../src/leasing/clock.ts';
import { systemRandomBytes } from '../../src/leasing/runtime.ts';
import { createRouter } from '../../src/server/http/router.ts';
import { newId, routes } from '../support/wire.ts';
import { refusal } from './served.ts';

const TOKEN = 'a-token-for-this-test';
const router = createRouter({ clock: systemClock, randomBytes: systemRandomBytes, keepAlive() {} });
const routerWith = (env) =>
  routes('https://locks.test', TOKEN, (url, init) => router.request(url, init, env));
const platformError = (flags) => Object.assign(new Error('internal error; reference = 1'), flags);

/** The real router, in front of stubs that do as `answer` says. As on Cloudflare, one that threw stays broken. */
function behind(answer) {
  const calls = [];
  function getByName(key) {
    let broken = null;
    async function fetch(_url, { body = '{}' }) {
      if (broken) throw broken;
      const reply = answer({ key, ...JSON.parse(body) }, calls.push({ key, ...JSON.parse(body) }));
      if (!(reply instanceof Error)) return reply instanceof Response ? reply : Response.json(reply);
      broken = reply;
      throw broken;
    }
    return { fetch };
  }
  return { calls, ...routerWith({ HERDLOCK_TOKEN: TOKEN, LOCKS: { getByName } }) };
}

beforeEach(() => void vi.spyOn(console, 'log').mockImplementation(() => {}));
afterEach(() => vi.restoreAllMocks());

test('an overloaded key answers queue_full, and is not asked again', async () => {
  const { send, raw, calls } = behind(() => platformError({ overloaded: true, retryable: true }));
  const full = refusal(429, 'queue_full', 'overloaded');
  expect(await send('acquire-for-me', { key: 'a', waitMs: 0 })).toEqual(full);
  expect(await raw('/v1/socket?key=a', { headers: { upgrade: 'websocket' } })).toEqual(full);
  expect(calls).toHaveLength(2);
});

test('a retryable error is retried on a new stub, with the same id', async () => {
  const { send, calls } = behind(({ id }, nth) =>
    nth === 1 ? platformError({ retryable: true }) : { status: 'locked', id },
  );
  const reply = await send('acquire-for-me', { key: 'a', waitMs: 0 });
  expect(reply).toMatchObject({ code: 200, id: calls[0].id });
  expect(calls).toEqual([calls[0], calls[0]]);
});

test.for([
  ['force-release'],
  ['forget'],
  ['set-limit'],
  ['settle', { id: newId(), atMs: 1, cost: 2, perMs: 1, actual: 1 }],
])('%s is never repeated, since a second one could do more than the first', async ([op, fields]) => {
  const { send, calls } = behind(() => platformError({ retryable: true }));
  expect(await send(op, { key: 'a', ...fields })).toEqual(refusal(503, 'unavailable'));
  expect(calls).toHaveLength(1);
});

test.for([
  ['throws', () => platformError({})],
  ['keeps throwing a retryable error', () => platformError({ retryable: true })],
  ['answers with a page', () => new Response('<html>', { status: 500 })],
])('a stub that %s gives unavailable, and a log line with no secret', async ([, answer]) => {
  const id = newId();
  expect(await behind(answer).send('renew', { key: 'a', id })).toEqual(refusal(503, 'unavailable', 'again'));
  const logged = console.log.mock.calls.join();
  expect(logged).toContain('"error"');
  for (const secret of [id, TOKEN]) expect(logged).not.toContain(secret);
});

test.for([
  [{ overloaded: true }, 429, 'queue_full'],
  [{}, 503, 'unavailable'],
])('when one key of an acquire-all fails with %j, the other is given back', async ([flags, code, status]) => {
  const { send, calls } = behind(({ key, op, id }) => {
    if (key === 'b') return platformError(flags);
    return op === 'release'
      ? { status: 'released' }
      : { status: 'locked', id, fence: 1, ttlMs: 10_000, validForMs: 10_000 };
  });
  expect(await send('acquire-all', { keys: ['a', 'b'] })).toEqual(refusal(code, status, '"b"'));
  const ofA = calls.filter(({ key }) => key === 'a');
  expect(ofA.at(-1)).toMatchObject({ op: 'release', id: ofA[0].id, unused: true });
});

test.for([undefined, '', ' ,\n'])(
  'with the secret %j, calls are refused with the way to set one',
  async (secret) => {
    const { raw } = routerWith({ HERDLOCK_TOKEN: secret });
    for (const authorization of ['', 'Bearer ', 'Bearer undefined']) {
      expect(await raw('/v1/status?key=a', { headers: { authorization } })).toEqual(
        refusal(401, 'unauthorized', 'wrangler secret put HERDLOCK_TOKEN'),
      );
    }
    expect(await raw('/healthz')).toMatchObject({ code: 200, status: 'ok' });
  },
);

test('a Worker with no LOCKS binding says so', async () => {
  const { raw } = routerWith({ HERDLOCK_TOKEN: TOKEN });
  expect(await raw('/v1/status?key=a')).toEqual(refusal(503, 'unavailable', 'LOCKS'));
});

test('an error that nobody foresaw is internal, in JSON, and its text stays in the log', async () => {
  const { raw } = routerWith({
    get HERDLOCK_TOKEN() {
      throw new Error('a private detail');
    },
  });
  const reply = await raw('/v1/status?key=a');
  expect(reply).toEqual(refusal(500, 'internal', 'log'));
  expect(reply.message).not.toContain('private');
  expect(console.log.mock.calls.join()).toContain('a private detail');
});
