import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { herdlock, scratchFolder } from './herdlock.ts';
import { UNTIL_TOLD, useService } from './service.ts';

const { env, cli, status } = useService();

test('status shows the holder and the queue, and force-release --fence frees only that holder', async () => {
  const holder = cli('run', 'stuck', '--', ...UNTIL_TOLD);
  const [, fence] = await holder.printed(/started (\d+)\n/);
  const waiter = cli('run', 'stuck', '--', 'echo', 'ran');
  await expect.poll(() => status('stuck')).toMatchObject({ holders: [{ fence: Number(fence) }], waiting: 1 });
  const { stdout } = await cli('status', 'stuck').ended;
  expect(stdout).toMatch(new RegExp(`^${fence} .*:${holder.child.pid}$`, 'm'));
  expect(stdout).toMatch(new RegExp(`^1 +for me .*:${waiter.child.pid}$`, 'm'));

  expect((await cli('force-release', 'stuck', '--fence', '1').ended).stdout).toContain('Nobody holds');
  const freed = await cli('force-release', 'stuck', '--fence', fence, '--json').ended;
  expect(JSON.parse(freed.stdout)).toEqual({ key: 'stuck', count: 1 });
  expect(await waiter.ended).toMatchObject({ code: 0, stdout: 'ran\n' });
});

test("status shows each waiter's limit", async () => {
  const locks = createLocks({ backend: edge({ url: env.HERDLOCK_URL, token: env.HERDLOCK_TOKEN }) });
  onTestFinished(() => locks.close());
  await locks.acquire('mixed', { ttlMs: 600_000 });
  for (const terms of [{}, { limit: 4, weight: 2 }, { shared: true }]) {
    await new Promise((onQueued, reject) =>
      locks.acquire('mixed', { ...terms, waitMs: Infinity, onQueued }).catch(reject),
    );
  }
  expect((await cli('status', 'mixed').ended).stdout).toMatch(
    /WEIGHT +LIMIT +WAITED.*\n1 +for me +1 +1 .*\n2 +for me +2 +4 .*\n3 +for me +1 +shared /,
  );
});

test('--url and --token-file win over the environment', async () => {
  const file = join(scratchFolder(), 'token');
  writeFileSync(file, `${env.HERDLOCK_TOKEN}\r\n`);
  const result = await herdlock(['status', 'idle', '--url', env.HERDLOCK_URL, '--token-file', file], {
    env: { HERDLOCK_URL: 'wrong', HERDLOCK_TOKEN: 'wrong' },
  }).ended;
  expect(result).toEqual({ code: 0, stdout: '"idle" is free.\n', stderr: '' });
});

test('keys and owners cannot put control codes on the terminal', async () => {
  const hostile = 'a\u001b[2J\u009b\u202e\u200f\rb';
  const locks = createLocks({ backend: edge({ url: env.HERDLOCK_URL, token: env.HERDLOCK_TOKEN }) });
  onTestFinished(() => locks.close());
  await locks.acquire(hostile, { owner: hostile });
  expect(await status(hostile)).toMatchObject({ key: hostile, holders: [{ owner: hostile }] });
  for (const args of [
    ['status', hostile],
    ['status', hostile, '--json'],
    ['run', hostile, '--wait', '0', '--', 'true'],
    ['force-release', hostile],
  ]) {
    const { stdout, stderr } = await cli(...args).ended;
    expect(stdout + stderr).toContain('a\\u001b[2J');
    expect(stdout + stderr).toMatch(/^[ -~\n]+$/);
  }
});
