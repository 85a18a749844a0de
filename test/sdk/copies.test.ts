import { expect, test, vi } from 'vitest';
import * as one from '../../sdk/index.ts';
import { served } from '../service/served.ts';
import { PATIENT_MS } from '../support/lock-test.ts';

vi.resetModules();
const other = await import('../../sdk/index.ts');
const { url, token } = await served();

test('a client from one copy of the package works on a backend from another', async () => {
  expect(other.LockError).not.toBe(one.LockError);
  await using locks = one.createLocks({ backend: other.edge({ url, token, timeoutMs: PATIENT_MS }) });
  await locks.acquire('copies');
  expect(await locks.tryAcquire('copies')).toBeNull();
  const error = await locks.acquire('copies', { waitMs: 10 }).catch((thrown) => thrown);
  expect([error instanceof one.LockError, error instanceof other.LockError]).toEqual([true, true]);
});

test('instanceof still tells a subclass, and a stranger, from LockError', () => {
  class Mine extends one.LockError {}
  const stranger = Object.assign(new Error(), { name: 'LockError', code: 'timeout' });
  expect(new Mine('timeout', '')).toBeInstanceOf(other.LockError);
  expect(new Mine('timeout', '')).toBeInstanceOf(Mine);
  for (const value of [new one.LockError('timeout', ''), null, 7]) expect(value instanceof Mine).toBe(false);
  for (const value of [stranger, undefined, 'text']) expect(value instanceof one.LockError).toBe(false);
});

test('a backend from a version that this one cannot use is refused by name', () => {
  const backend = { '~herdlock': 'backend', '~parts2': {} };
  expect(() => one.createLocks({ backend })).toThrow(/of this version/);
});
