// An application's own tests: fast ones on a stand-in, and one on the real service.
import { createLocks, edge } from 'herdlock';
import { startService, testBackend } from 'herdlock/testing';
import { expect, onTestFinished, test, vi } from 'vitest';
import { checkOut } from './checkout.ts';

async function clickTwice(backend) {
  const order = { id: '42', paid: false };
  const charge = vi.fn(async () => {});
  const servers = [createLocks({ backend }), createLocks({ backend })];
  await Promise.all(servers.map((locks) => checkOut(locks, order, charge)));
  await Promise.all(servers.map((locks) => locks.close()));
  return charge;
}

test('a double click charges once', async () => {
  expect(await clickTwice(testBackend())).toHaveBeenCalledOnce();
});

test('a double click charges once, on the real service', async () => {
  const { url, token, stop } = await startService();
  onTestFinished(stop);
  expect(await clickTwice(edge({ url, token }))).toHaveBeenCalledOnce();
});

test('nothing is charged while the lock service is down', async () => {
  const backend = testBackend();
  await using locks = createLocks({ backend });
  const charge = vi.fn(async () => {});
  backend.setReachable(false);
  await expect(checkOut(locks, { id: '42', paid: false }, charge)).rejects.toMatchObject({
    code: 'unavailable',
  });
  expect(charge).not.toHaveBeenCalled();
});

test('a checkout behind a stuck one gives up after five seconds', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  await using locks = createLocks({ backend: testBackend() });
  await locks.acquire('order:42');
  const outcome = checkOut(locks, { id: '42', paid: false }, async () => {}).catch((error) => error.code);
  await vi.advanceTimersByTimeAsync(5001);
  expect(await outcome).toBe('timeout');
});
