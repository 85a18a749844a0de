// What the list of busy keys must not miss, on the real hosts.
import { expect, onTestFinished, test } from 'vitest';
import { MAX_BOARD_KEYS } from '../../src/server/board/board.ts';
import { serve } from '../support/serve.ts';
import { HOUR_MS, routes } from '../support/wire.ts';

const LONG_ENOUGH = { timeout: 50_000, interval: 500 };

test.each(['node', 'workerd'])(
  'on %s, a lease and a cap from the last moment before a crash are listed',
  async (host) => {
    const first = await serve({ host });
    onTestFinished(() => first.stop());
    const api = routes(first.url, first.token);
    await api.post('set-limit', { key: 'capped', limit: 2, reason: 'incident' });
    await api.post('acquire-for-me', { key: 'held', ttlMs: HOUR_MS });
    await first.kill();

    const { token, dataDir } = first;
    const second = await serve({ host, token, dataDir });
    onTestFinished(() => second.stop());
    await expect
      .poll(() => routes(second.url, token).raw('/v1/keys'), LONG_ENOUGH)
      .toMatchObject({
        keys: [
          { key: 'capped', holding: 0, cap: { limit: 2, expiresInMs: null, reason: 'incident' } },
          { key: 'held', holding: 1 },
        ],
      });
  },
  90_000,
);

test('on node, keys that only sit out a minHoldMs crowd out neither a held key nor a capped one', async () => {
  const service = await serve({ host: 'node' });
  onTestFinished(() => service.stop());
  const api = routes(service.url, service.token);
  for (let count = 0; count < MAX_BOARD_KEYS + 10; count++) {
    const key = `tick:${count}`;
    const { id } = await api.post('acquire-for-me', { key, minHoldMs: HOUR_MS });
    await api.post('release', { key, id });
  }
  await api.post('acquire-for-me', { key: 'held', ttlMs: HOUR_MS });
  await api.post('set-limit', { key: 'capped', limit: 0 });
  await expect.poll(async () => (await api.raw('/v1/keys')).keys[1]?.key, LONG_ENOUGH).toBe('held');
  const { keys, full } = await api.raw('/v1/keys');
  expect([keys[0].key, keys.length, full]).toEqual(['capped', MAX_BOARD_KEYS, true]);
}, 90_000);
