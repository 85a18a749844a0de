import { expect, onTestFinished } from 'vitest';
import { edge, memory } from '../../sdk/index.ts';
import { startService } from '../../sdk/testing.ts';
import { test } from '../support/lock-test.ts';

test('eight clients that lock 2,000 new keys at once slow workerd down, and nothing else', {
  timeout: 400_000,
}, async ({ connect }) => {
  const { url, token, stop } = await startService();
  onTestFinished(stop);
  const events = [];
  const client = () =>
    connect({ backend: edge({ url, token }), fallback: memory(), onEvent: (event) => events.push(event) });
  const bystander = client();
  const heldKeys = Array.from({ length: 40 }, (_, at) => `held:${at}`);
  const leases = [];
  for (const key of heldKeys) leases.push(await bystander.acquire(key));

  const bursts = Array.from({ length: 8 }, async (_, number) => {
    const locks = client();
    const keys = Array.from({ length: 250 }, (_, at) => `new:${number}:${at}`);
    const tries = heldKeys.map((key) =>
      locks.tryAcquire(key).catch(({ code }) => (code === 'queue_full' ? null : code)),
    );
    const scopes = keys.map((key) => locks.withLock(key, ({ scope }) => scope, { waitMs: 300_000 }));
    return { scopes: await Promise.all(scopes), tries: await Promise.all(tries) };
  });
  const outcomes = await Promise.all(bursts);

  expect(events).toEqual([]);
  expect(new Set(outcomes.flatMap(({ scopes }) => scopes))).toEqual(new Set(['global']));
  expect(new Set(outcomes.flatMap(({ tries }) => tries))).toEqual(new Set([null]));
  expect(await Promise.all(leases.map((lease) => lease.release()))).toEqual(heldKeys.map(() => true));
});
