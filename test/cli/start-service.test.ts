import { expect, onTestFinished, test } from 'vitest';
import { startService } from '../../sdk/testing.ts';
import { reservePort } from '../support/reserve-port.ts';
import { scratchFolder, tryLock } from './herdlock.ts';

async function started(options) {
  const service = await startService(options);
  onTestFinished(service.stop);
  return service;
}

test('each service has locks and a token of its own, and is gone after stop()', async () => {
  const [one, other] = [await started({ port: await reservePort() }), await started()];
  expect([await tryLock(one), await tryLock(other)]).toEqual(['locked', 'locked']);
  expect(await tryLock({ url: one.url, token: other.token })).toBe('unauthorized');
  await one.stop();
  await expect(tryLock(one)).rejects.toThrow('fetch failed');
});

test('with a dataDir, leases outlive a restart on the same port', async () => {
  const options = { dataDir: scratchFolder(), token: 'chosen-token', port: await reservePort() };
  const first = await started(options);
  expect(await tryLock({ url: first.url, token: 'chosen-token' })).toBe('locked');
  await first.stop();
  await started(options);
  expect(await tryLock(first)).toBe('timeout');
});

test('a port in use rejects', async () => {
  const { url } = await started();
  await expect(startService({ port: Number(new URL(url).port) })).rejects.toThrow(/in use/i);
});
