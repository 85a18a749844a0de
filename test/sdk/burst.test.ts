import { setImmediate } from 'node:timers/promises';
import { expect } from 'vitest';
import { edge } from '../../sdk/index.ts';
import { crowd, NOBODY } from '../support/lock-checks.ts';
import { TRANSPORTS, test } from './service-test.ts';

test('9,000 calls at once are not taken for an outage', { timeout: 240_000 }, async ({
  service,
  connect,
  direct,
  key,
}) => {
  const { url, token } = service;
  const events: unknown[] = [];
  const locks = connect({
    backend: edge({ url, token }),
    failsafe: 'grant',
    onEvent: (event) => events.push(event),
  });
  const options = { limit: 5, waitMs: Infinity, ttlMs: 240_000 };
  let inside = 0;
  let most = 0;
  const work = async ({ scope }) => {
    most = Math.max(most, ++inside);
    await setImmediate();
    inside--;
    return scope;
  };
  const scopes = await Promise.all(Array.from({ length: 9000 }, () => locks.withLock(key, work, options)));
  expect(events.slice(0, 3)).toEqual([]);
  expect(new Set(scopes)).toEqual(new Set(['global']));
  expect(most).toBeLessThanOrEqual(options.limit);
  expect(await crowd(direct, key)).toEqual(NOBODY);
});

test.for(TRANSPORTS)(
  'over %s, time in which the caller blocks its own event loop is not silence',
  async (transport, { proxied, key }) => {
    const timeoutMs = 2000;
    const call = proxied({ transport, timeoutMs }, { failsafe: 'grant' }).acquire(key);
    // Only just over, so that a timer set for timeoutMs is hardly late.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, timeoutMs + 20);
    expect((await call).scope).toBe('global');
  },
);
