import { describe, expect, vi } from 'vitest';
import { memory } from '../../sdk/index.ts';
import { inSeconds, sign } from '../access/sign.ts';
import { crowd, eventually, failsWith, lineUp } from '../support/lock-checks.ts';
import { TRANSPORTS, test } from './service-test.ts';

const LIFE_SECONDS = 8;

describe.concurrent.each(TRANSPORTS)('a token function, over %s', (transport) => {
  test('a wait keeps its place, and a lease its key, for longer than any one token', async ({
    proxied,
    direct,
    service,
    key,
  }) => {
    const expiries: number[] = [];
    function token() {
      expiries.push(inSeconds(LIFE_SECONDS));
      return sign({ prefix: '', exp: expiries.at(-1) }, service.token);
    }
    const locks = proxied({ transport, token });
    const held = await locks.acquire(`${key}-held`, { graceMs: 0 });
    const lease = await direct.acquire(key);
    const [first] = await lineUp(
      direct,
      key,
      () => locks.acquire(key),
      () => direct.acquire(key),
    );
    await eventually(() => expect(inSeconds(-1)).toBeGreaterThan(expiries[0]));

    await held.renew();
    await lease.release();
    expect(await (await first).release()).toBe(true);
    expect(await held.release()).toBe(true);
    expect(expiries.length).toBeGreaterThan(1);
  });

  test('is asked once for many calls, and once more when its token is refused', async ({
    proxied,
    service,
    key,
  }) => {
    const token = vi.fn(async () => service.token).mockResolvedValueOnce('revoked');
    const locks = proxied({ transport, token });
    const scopes = await Promise.all([1, 2, 3, 4].map(() => locks.withLock(key, ({ scope }) => scope)));
    expect([new Set(scopes), token.mock.calls.length]).toEqual([new Set(['global']), 2]);
  });

  test('whose every token is refused is not asked for ever', async ({ proxied, key }) => {
    const token = vi.fn(() => `wrong-${token.mock.calls.length}`);
    await failsWith(proxied({ transport, token }).acquire(key), 'unauthorized');
    expect(token).toHaveBeenCalledTimes(2);
  });
});

test.concurrent.for([
  [
    'throws',
    () => Promise.reject(new Error('the vault is sealed')),
    /token function failed: the vault is sealed/,
  ],
  ['returns no token', () => undefined, /token function failed: its result must be a string/],
])('a token function that %s is no outage', async ([, token, wording], { proxied, proxy, events, key }) => {
  const locks = proxied({ token }, { fallback: memory(), failsafe: 'grant' });
  await failsWith(locks.acquire(key), 'unauthorized', wording);
  await failsWith(locks.inspect(key), 'unauthorized', wording);
  expect([events, proxy.requests]).toEqual([[], []]);
});

test.concurrent('a token that is still good is used while the function fails', async ({
  proxied,
  direct,
  service,
  key,
}) => {
  const token = vi.fn(() => Promise.reject(new Error('the vault is sealed')));
  token.mockResolvedValueOnce(sign({ prefix: '', exp: inSeconds(2 * LIFE_SECONDS) }, service.token));
  const locks = proxied({ token });
  const lease = await locks.acquire(key, { ttlMs: 600_000 });
  await eventually(() => locks.inspect(key).then(() => expect(token.mock.calls.length).toBeGreaterThan(1)));
  await lease.renew();
  expect(await crowd(direct, key)).toMatchObject({ holding: 1 });
});

test.concurrent("of the service's list of secrets, a client sends the first", async ({
  launch,
  proxied,
  service,
  key,
}) => {
  const list = ` ${service.token} , retired`;
  expect((await proxied({ token: list }).acquire(key)).scope).toBe('global');
  const script = `say('holders', (await createLocks().inspect(input)).holders.length);`;
  expect(
    await launch(script, key, { HERDLOCK_URL: service.url, HERDLOCK_TOKEN: list }).heard('holders'),
  ).toBe(1);
});
