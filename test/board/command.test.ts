import { expect, test } from 'vitest';
import { describeBusyKeys } from '../../cli/busy-keys.ts';
import { herdlock, ONE_LINE } from '../cli/herdlock.ts';
import { useService } from '../cli/service.ts';
import { HOUR_MS, routes } from '../support/wire.ts';

const { env, cli } = useService();

test('herdlock status lists the busy keys, longest queue first, with no control codes', async () => {
  expect(await cli('status').ended).toEqual({ code: 0, stdout: 'No key is busy.\n', stderr: '' });
  const api = routes(env.HERDLOCK_URL, env.HERDLOCK_TOKEN);
  for (const [key, waiting] of [
    ['a&b', 1],
    ['c\u001b[2J', 2],
  ]) {
    await api.post('acquire-for-me', { key, ttlMs: HOUR_MS, owner: 'web\r1' });
    for (let count = 0; count < waiting; count++)
      api.post('acquire-for-me', { key, waitMs: 120_000 }).catch(() => {});
  }
  await expect.poll(() => api.raw('/v1/keys')).toMatchObject({ keys: [{ waiting: 2 }, { waiting: 1 }] });
  expect((await cli('status').ended).stdout).toMatch(
    /^WAITING.*\n2 .* web\\u000d1 +"c\\u001b\[2J"\n1 .* "a&b"\n$/,
  );
  const { stdout } = await cli('status', '--prefix', 'a&', '--json').ended;
  expect(JSON.parse(stdout)).toMatchObject({ keys: [{ key: 'a&b', holding: 1 }], full: false });
});

test('an empty list from a board that had no room is not called good news', () => {
  expect(describeBusyKeys({ keys: [], full: true })).toMatch(/^No key is listed\.\n\n.*may be missing\.$/);
});

test.each([
  [[], () => ({ NODE_ENV: 'production' }), 64, 'There is no backend'],
  [['key', '--owner', 'web'], () => env, 64, 'not both'],
  [['key', '--prefix', 'k'], () => env, 64, 'not both'],
  [[], () => ({ ...env, HERDLOCK_TOKEN: 'wrong' }), 64, 'The token is wrong'],
  [['--url', 'locks.example.com'], () => env, 64, 'http://'],
])('herdlock status names failure %# in one line', async (args, envOf, exitCode, cause) => {
  const { code, stderr } = await herdlock(['status', ...args], { env: envOf() }).ended;
  expect({ code, stderr }).toEqual({ code: exitCode, stderr: expect.stringMatching(ONE_LINE) });
  expect(stderr).toContain(cause);
});
