import { expect, onTestFinished, test } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { herdlock, scratchFolder } from './herdlock.ts';
import { useService } from './service.ts';

const { env, cli, status } = useService();

test('a paused key tells why, and lets its waiter go when the cap is lifted', async () => {
  const paused = await cli('limit', 'api', '0', '--for', '7d', '--reason', 'an\u001bincident').ended;
  expect(paused).toEqual({ code: 0, stdout: '"api" is paused for 7d0h.\n', stderr: '' });
  expect((await cli('status', 'api').ended).stdout).toBe(
    '"api" has no holder.\nCap: 0 (paused), for another 6d23h: "an\\u001bincident"\n',
  );
  expect(await cli('run', 'api', '--wait', '0', '--', 'true').ended).toMatchObject({
    code: 75,
    stderr: expect.stringContaining('incident'),
  });
  const waiter = cli('run', 'api', '--', 'echo', 'ran');
  await expect.poll(() => status('api')).toMatchObject({ waiting: 1 });
  expect(JSON.parse((await cli('limit', 'api', 'none', '--json').ended).stdout)).toEqual({
    key: 'api',
    limit: null,
  });
  expect(await waiter.ended).toMatchObject({ code: 0, stdout: 'ran\n' });
});

test('status shows a rate and its cap', async () => {
  const locks = createLocks({ backend: edge({ url: env.HERDLOCK_URL, token: env.HERDLOCK_TOKEN }) });
  onTestFinished(() => locks.close());
  await locks.throttle('tokens', { rate: 100, perMs: 3_600_000, cost: 7 });
  await cli('limit', 'tokens', '50').ended;
  expect((await cli('status', 'tokens').ended).stdout).toContain(
    'Cap: 50, until it is lifted\nRate: 7 spent in the last 1h0m\n',
  );
  expect(await cli('limit', 'tokens', '5', '--for', '31d').ended).toMatchObject({
    code: 64,
    stderr: expect.stringContaining('--for must be'),
  });
});

test("the three commands need admin, and their reasons reach the service's log", async () => {
  const HERDLOCK_TOKEN = 'secret';
  const service = herdlock(['serve', '--port', '0', '--json'], {
    cwd: scratchFolder(),
    env: { HERDLOCK_TOKEN },
  });
  const [HERDLOCK_URL] = await service.printed(/http:\/\/[\d.:]+/);
  const as = (token, ...args) => herdlock(args, { env: { HERDLOCK_URL, HERDLOCK_TOKEN: token } }).ended;
  const scoped = (await as(HERDLOCK_TOKEN, 'token', '--prefix', 'k')).stdout.trim();
  for (const args of [
    ['force-release', 'key'],
    ['forget', 'key'],
    ['limit', 'key', '1'],
  ]) {
    expect(await as(scoped, ...args)).toMatchObject({ code: 64, stderr: expect.stringContaining('admin') });
    expect(await as(HERDLOCK_TOKEN, ...args, '--reason', `why ${args[0]}`)).toMatchObject({ code: 0 });
    await service.printed(new RegExp(`"reason":"why ${args[0]}"`));
  }
});
