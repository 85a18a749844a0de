import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { createLocks, edge, memory } from '../../sdk/index.ts';
import { herdlock, ONE_LINE } from '../cli/herdlock.ts';
import { serve } from '../support/serve.ts';
import { HOUR_MS, newId, routes } from '../support/wire.ts';
import { handshake } from './handshake.ts';
import { inSeconds, part, sign } from './sign.ts';

// Hono would take a secret with either word in it for a PEM key.
const SECRET = 'new-PRIVATE-secret';
const OLD_SECRET = 'old-PUBLIC-secret';

let service: Awaited<ReturnType<typeof serve>>;
beforeAll(async () => {
  service = await serve({ token: `${SECRET}, ${OLD_SECRET}` });
});
afterAll(() => service.stop());

const using = (token) => routes(service.url, token);
const scoped = (claims) => using(sign(claims, SECRET));
const hold = (key) => using(SECRET).post('acquire-for-me', { key, ttlMs: HOUR_MS });
const cli = (args, token = `${SECRET},${OLD_SECRET}`) =>
  herdlock(['token', ...args], { env: { HERDLOCK_TOKEN: token } }).ended;

/** The HTTP status of a call on `key` to each route under /v1 that takes a key. */
async function tryEveryRoute(token, key) {
  const api = using(token);
  const lease = { key, id: newId() };
  const query = new URLSearchParams({ prefix: key });
  const replies = {
    'acquire-for-me': await api.send('acquire-for-me', { key, shared: true }),
    'acquire-for-any': await api.send('acquire-for-any', { key, shared: true }),
    'acquire-once': await api.send('acquire-once', { key, waitMs: 0 }),
    throttle: await api.send('throttle', { key, rate: 100, perMs: 1 }),
    settle: await api.send('settle', { ...lease, id: newId(), atMs: 0, cost: 1, perMs: 1, actual: 1 }),
    'acquire-all': await api.send('acquire-all', { keys: [key], shared: true }),
    renew: await api.send('renew', lease),
    release: await api.send('release', lease),
    'force-release': await api.send('force-release', { key }),
    forget: await api.send('forget', { key }),
    'set-limit': await api.send('set-limit', { key, limit: null }),
    status: await api.raw(`/v1/status?key=${encodeURIComponent(key)}`),
    keys: await api.raw(`/v1/keys?${query}`),
    pass: await api.send('pass', { key }),
    socket: { code: await handshake(service.url, key, { authorization: `Bearer ${token}` }) },
    watch: { code: await handshake(service.url, key, { authorization: `Bearer ${token}` }, [], 'watch') },
  };
  const listed = Object.keys((await api.raw('/openapi.json')).paths).filter(
    (path) => path.startsWith('/v1/') && path !== '/v1/token',
  );
  expect(Object.keys(replies).map((route) => `/v1/${route}`)).toEqual(listed);
  return Object.values(replies).map(({ code }) => code);
}

const good = sign({ prefix: 'a:', admin: true }, SECRET);
const [header, claims, signature] = good.split('.');

test.each([
  ['has expired', sign({ prefix: 'a:', exp: inSeconds(-1) }, SECRET)],
  ['has no expiry', sign({ prefix: 'a:', exp: undefined }, SECRET)],
  ['has its expiry as text', sign({ prefix: 'a:', exp: '99999999999' }, SECRET)],
  ['has no prefix', sign({ sub: 'someone' }, SECRET)],
  ['is not valid yet', sign({ prefix: 'a:', nbf: inSeconds(600) }, SECRET)],
  ['has altered claims', `${header}.${part({ prefix: '', exp: inSeconds(60) })}.${signature}`],
  ['has lost its signature', `${header}.${claims}.`],
  ['is unsigned', `${part({ alg: 'none', typ: 'JWT' })}.${claims}.`],
  ['is signed with HS512', sign({ prefix: 'a:' }, SECRET, 'HS512')],
  ['is signed with another secret', sign({ prefix: 'a:' }, 'another')],
  ['is signed with an empty secret', sign({ prefix: 'a:' }, '')],
  ['is no JWT', 'a.b.c'],
])('a token that %s is unauthorized on every route', async (_, token) => {
  expect(new Set(await tryEveryRoute(token, 'a:1'))).toEqual(new Set([401]));
  expect((await using(token).raw('/v1/token')).code).toBe(401);
});

test.each(['b:1', 'A:1', 'xa:1', 'a;'])(
  'the key %s is forbidden on every route to a token for a:',
  async (key) => {
    expect(new Set(await tryEveryRoute(good, key))).toEqual(new Set([403]));
  },
);

test.each([SECRET, OLD_SECRET])(
  'a token signed with %s works on every route inside its prefix',
  async (secret) => {
    const token = sign({ prefix: 'équipe:', admin: true }, secret);
    expect(await tryEveryRoute(token, 'équipe:1')).toEqual([
      200, 200, 409, 200, 200, 200, 410, 410, 200, 200, 200, 200, 200, 200, 101, 101,
    ]);
  },
);

test('one key outside the prefix refuses a whole acquire-all, renew or release, and touches nothing', async () => {
  const api = scoped({ prefix: 'c:' });
  for (const outside of ['d:0', { key: 'd:0', limit: 2 }]) {
    expect(await api.post('acquire-all', { keys: ['c:0', outside] })).toMatchObject({ status: 'forbidden' });
  }
  expect((await api.status('c:0')).holders).toEqual([]);

  const leases = [await hold('c:1'), await hold('d:1')].map(({ key, id }) => ({ key, id }));
  expect(await api.post('renew', { leases, ttlMs: 24 * HOUR_MS })).toMatchObject({ status: 'forbidden' });
  expect(await api.post('release', { leases })).toMatchObject({ status: 'forbidden' });
  for (const { key } of leases) {
    expect((await using(SECRET).status(key)).holders[0].expiresInMs).toBeLessThanOrEqual(HOUR_MS);
  }
});

test('a token is told what it allows, and nothing of the secret', async () => {
  const ok = { code: 200, status: 'ok' };
  expect(await using(SECRET).raw('/v1/token')).toEqual({ ...ok, prefix: '', admin: true, expiresInMs: null });
  const { expiresInMs, ...rights } = await scoped({ prefix: 'e:' }).raw('/v1/token');
  expect(rights).toEqual({ ...ok, prefix: 'e:', admin: false });
  expect(expiresInMs).toSatisfy((ms) => Number.isInteger(ms) && ms > HOUR_MS / 2 && ms <= HOUR_MS);
});

test('only the secret and an admin token may force a release', async () => {
  await hold('e:1');
  for (const admin of [undefined, false, 'false', 1]) {
    expect(await scoped({ prefix: '', admin }).post('force-release', { key: 'e:1' })).toMatchObject({
      status: 'forbidden',
    });
  }
  expect(await scoped({ prefix: 'e:', admin: true }).post('force-release', { key: 'e:1' })).toMatchObject({
    count: 1,
  });
});

test('a token lists nothing outside its prefix, whatever prefix it asks for', async () => {
  for (const key of ['f:1', 'f:2', 'fg', 'g:1']) {
    await hold(key);
    using(SECRET)
      .post('acquire-for-me', { key, waitMs: 120_000 })
      .catch(() => {});
  }
  const list = async (api, query) => (await api.raw(`/v1/keys${query}`)).keys.map(({ key }) => key).sort();
  await expect
    .poll(() => list(using(SECRET), ''))
    .toEqual(expect.arrayContaining(['f:1', 'f:2', 'fg', 'g:1']));
  const api = scoped({ prefix: 'f:' });
  for (const query of ['', '?prefix=', '?prefix=f', '?prefix=f:'])
    expect(await list(api, query)).toEqual(['f:1', 'f:2']);
  expect(await list(api, '?prefix=f:2')).toEqual(['f:2']);
});

test.each(['auto', 'websocket', 'http'])(
  'over %s, a wait that outlasts its token is unauthorized, as is the next call, and neither falls back',
  async (transport) => {
    const key = `h:${transport}`;
    await hold(key);
    const events = [];
    const locks = createLocks({
      backend: edge({
        url: service.url,
        token: sign({ prefix: 'h:', exp: inSeconds(1) }, SECRET),
        transport,
        timeoutMs: 30_000,
      }),
      fallback: memory(),
      failsafe: 'grant',
      onEvent: (event) => events.push(event),
    });
    onTestFinished(() => locks.close());
    for (const next of [key, key, 'h:free']) {
      await expect(locks.acquire(next, { waitMs: Infinity })).rejects.toMatchObject({ code: 'unauthorized' });
    }
    await expect(locks.inspect(key)).rejects.toThrow('expired');
    expect(events).toEqual([]);
    expect((await using(SECRET).status(key)).waiting).toBe(0);
  },
);

test('an acquire-all that outlasts its token gives back the keys that it had', async () => {
  await hold('i:2');
  const api = scoped({ prefix: 'i:', exp: inSeconds(1) });
  const reply = await api.post('acquire-all', { keys: ['i:1', 'i:2'], waitMs: 120_000, ttlMs: HOUR_MS });
  expect(reply).toMatchObject({ status: 'unauthorized' });
  await expect.poll(async () => (await using(SECRET).status('i:1')).holders).toEqual([]);
});

test('herdlock token signs with the first secret, and the service holds the token to its flags', async () => {
  const { token, ...terms } = JSON.parse((await cli(['--prefix', 'j:', '--expires', '2h', '--json'])).stdout);
  const exp = Date.parse(terms.expiresAt) / 1000;
  expect(Math.abs(exp - inSeconds(7200))).toBeLessThan(60);
  expect(token).toBe(sign({ exp, prefix: 'j:', admin: false }, SECRET));
  expect(await tryEveryRoute(token, 'j:1')).toEqual([
    200, 200, 409, 200, 200, 200, 410, 410, 403, 403, 403, 200, 200, 200, 101, 101,
  ]);

  const admin = (await cli(['--prefix', 'j:', '--admin'])).stdout.trim();
  expect(await using(admin).post('force-release', { key: 'j:2' })).toMatchObject({ status: 'released' });
});

test.each([
  [[], SECRET, '--prefix is required'],
  [['--prefix', 'a', '--expires', '0'], SECRET, '--expires must be from 1s'],
  [['--prefix', 'a'.repeat(1025)], SECRET, '--prefix must be'],
  [['--prefix', 'a'], ' , ', "needs the service's secret"],
  [['--prefix', 'a'], good, 'cannot sign another'],
])('herdlock token names mistake %# in one line', async (args, secret, cause) => {
  const { code, stdout, stderr } = await cli(args, secret);
  expect({ code, stdout, stderr }).toEqual({ code: 64, stdout: '', stderr: expect.stringMatching(ONE_LINE) });
  expect(stderr).toContain(cause);
});
