import { expect, test } from 'vitest';
import { clientProcess } from '../support/client-process.ts';
import { herdlock } from './herdlock.ts';
import { UNTIL_TOLD, useService } from './service.ts';

const { env, status } = useService();

const cli = (HERDLOCK_PREFIX, ...args) => herdlock(args, { env: { ...env, HERDLOCK_PREFIX } });

function tryInProgram(HERDLOCK_PREFIX, key, options) {
  const script = `
    try {
      await using locks = createLocks(input.options);
      say('outcome', (await locks.tryAcquire(input.key)) ? 'free' : 'busy');
    } catch ({ code, message }) {
      say('outcome', code + ': ' + message);
    }`;
  return clientProcess(script, { key, options }, { ...env, HERDLOCK_PREFIX }).heard('outcome');
}

test('createLocks and the commands meet under one HERDLOCK_PREFIX, and only there', async () => {
  await cli('shop:', 'run', 'job', '--', ...UNTIL_TOLD).printed(/started/);
  expect((await status('shop:job')).holders).toHaveLength(1);
  const outcomes = await Promise.all([
    tryInProgram(' shop:\r', 'job'),
    tryInProgram('blog:', 'job', { prefix: 'shop:' }),
    tryInProgram('blog:', 'job'),
    tryInProgram('shop:', 'job', { prefix: '' }),
  ]);
  expect(outcomes).toEqual(['busy', 'busy', 'free', 'free']);

  const listed = async (...args) => JSON.parse((await cli(...args, '--json').ended).stdout).keys;
  await expect.poll(() => listed('shop:', 'status', '--prefix', 'j')).toMatchObject([{ key: 'job' }]);
  expect(await listed('mail:', 'status')).toEqual([]);
  expect((await cli('shop:', 'status', 'job').ended).stdout).toContain('"job": 1 holding');
  expect((await cli('shop:', 'force-release', 'job').ended).stdout).toContain('Freed 1 holder of "job"');
});

test.each([
  ['has kept the quotes of its .env file', '"shop:"'],
  ['leaves no room for a key', 'p'.repeat(5000)],
])('a HERDLOCK_PREFIX that %s is refused by name', async (_, prefix) => {
  expect(await tryInProgram(prefix, 'k')).toMatch(/^invalid: HERDLOCK_PREFIX/);
  expect(await cli(prefix, 'run', 'k', '--', 'echo', 'ran').ended).toEqual({
    code: 64,
    stdout: '',
    stderr: expect.stringContaining('HERDLOCK_PREFIX'),
  });
});
