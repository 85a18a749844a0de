// The SDK on the socket for all keys, when that socket dies without a word.
import { expect, onTestFinished, test, vi } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { faultProxy } from '../support/fault-proxy.ts';
import { HOUR_MS } from '../support/wire.ts';
import { served } from './support.ts';

const KEYS = Array.from({ length: 100 }, (_, at) => `key-${at}`);
const PATIENCE = { timeout: 20_000 };

async function clients() {
  const service = await served();
  const proxy = await faultProxy(service);
  const [direct, locks] = [service, proxy].map(({ url }) =>
    createLocks({ backend: edge({ url, token: service.token }) }),
  );
  onTestFinished(async () => {
    await Promise.all([direct.close(), locks.close()]);
    await proxy.stop();
  });
  // The first reply offers the socket.
  await locks.inspect('first');
  return {
    direct,
    locks,
    proxy,
    sockets: () => proxy.requests.filter((line) => line === 'GET /v1/socket').length,
  };
}

test('the waiters on a dead socket move to a new one together', async () => {
  const { direct, locks, proxy, sockets } = await clients();
  const held = await Promise.all(KEYS.map((key) => direct.acquire(key, { ttlMs: HOUR_MS })));
  const waits = KEYS.map((key) => locks.acquire(key, { waitMs: HOUR_MS }));
  await vi.waitFor(async () => expect((await direct.inspect(KEYS.at(-1))).waiting).toBe(1), PATIENCE);
  proxy.freeze();
  await Promise.all(held.map((lease) => lease.release()));
  await Promise.all(waits);
  // A slow machine may give up on a handshake or two.
  expect(sockets()).toBeGreaterThan(1);
  expect(sockets()).toBeLessThan(10);
});

test('leases with a grace move to a new socket together, and are kept', async () => {
  const { direct, locks, proxy, sockets } = await clients();
  const leases = await Promise.all(
    KEYS.map((key) => locks.acquire(key, { ttlMs: HOUR_MS, graceMs: 60_000 })),
  );
  proxy.freeze();
  await Promise.all(leases.map((lease) => lease.renew()));
  expect((await direct.inspect(KEYS.at(-1))).holders).toHaveLength(1);
  expect(leases.filter(({ signal }) => signal.aborted)).toEqual([]);
  expect(sockets()).toBeLessThan(10);
});
