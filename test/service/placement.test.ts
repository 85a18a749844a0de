// workerd has no regions and no jurisdictions, so these tests look at what the router asks of the platform.
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { systemClock } from '../../src/leasing/clock.ts';
import { systemRandomBytes } from '../../src/leasing/runtime.ts';
import { createRouter } from '../../src/server/http/router.ts';
import { newId, routes } from '../support/wire.ts';
import { refusal } from './served.ts';

const TOKEN = 'a-token-for-this-test';
const router = createRouter({ clock: systemClock, randomBytes: systemRandomBytes, keepAlive() {} });

function deployedWith(variables) {
  const stubs = [];
  const namespace = (jurisdiction) => ({
    jurisdiction: namespace,
    getByName(name, options) {
      stubs.push({ name, jurisdiction, ...options });
      const reply = { status: 'locked', id: newId(), fence: 1, ttlMs: 10_000, validForMs: 10_000 };
      return { fetch: async () => Response.json(reply) };
    },
  });
  const env = { HERDLOCK_TOKEN: TOKEN, LOCKS: namespace(), BOARD: namespace(), ...variables };
  return { stubs, ...routes('https://locks.test', TOKEN, (url, init) => router.request(url, init, env)) };
}

beforeEach(() => void vi.spyOn(console, 'log').mockImplementation(() => {}));
afterEach(() => vi.restoreAllMocks());

test.for([
  [{}, undefined, undefined],
  [{ HERDLOCK_LOCATION: '', HERDLOCK_JURISDICTION: ' ' }, undefined, undefined],
  [{ HERDLOCK_LOCATION: 'apac-se' }, 'apac-se', undefined],
  [{ HERDLOCK_LOCATION: ' WEUR\n', HERDLOCK_JURISDICTION: 'EU' }, 'weur', 'eu'],
])('with %j, every route finds its objects in one place', async ([variables, locationHint, jurisdiction]) => {
  const { send, raw, stubs } = deployedWith(variables);
  await send('acquire-for-me', { key: 'a' });
  await send('acquire-all', { keys: ['b'] });
  await raw('/v1/socket?key=c', { headers: { upgrade: 'websocket' } });
  await raw('/v1/keys');
  expect(stubs).toMatchObject(['a', 'b', 'c', 'board'].map((name) => ({ name, locationHint, jurisdiction })));
});

test.for([
  [{ HERDLOCK_LOCATION: 'europe' }, 'HERDLOCK_LOCATION is "europe". Leave it out, or use one of: wnam,'],
  [{ HERDLOCK_JURISDICTION: 'weur' }, 'HERDLOCK_JURISDICTION is "weur". Leave it out, or use one of: eu,'],
  [{ HERDLOCK_JURISDICTION: true }, 'HERDLOCK_JURISDICTION is "true"'],
  [{ HERDLOCK_JURISDICTION: 'eu', LOCKS: { getByName: expect.unreachable } }, 'no method "jurisdiction"'],
])('%j fails the health check and every call, and reaches no object', async ([variables, cause]) => {
  const { send, raw, stubs } = deployedWith(variables);
  expect(await raw('/healthz')).toEqual(refusal(503, 'unavailable', cause));
  expect(await send('acquire-for-me', { key: 'a' })).toEqual(refusal(503, 'unavailable', cause));
  expect(stubs).toEqual([]);
});

test('the platform retries every call to an object that is moving, except a forced release', async () => {
  const { send, raw, stubs } = deployedWith({});
  await send('acquire-for-me', { key: 'wait' });
  await send('renew', { key: 'renew', id: newId() });
  await raw('/v1/socket?key=socket', { headers: { upgrade: 'websocket' } });
  await send('force-release', { key: 'force' });
  expect(Object.fromEntries(stubs.map(({ name, retry }) => [name, retry.maxRetries]))).toEqual({
    wait: 10,
    renew: 10,
    socket: 10,
    force: 0,
  });
});
